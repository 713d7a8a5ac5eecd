#!/bin/busybox sh
# shellcheck shell=dash
# Process 1 of the guest: runs /command, one word a line, on the outer machine's files.
set -e
/bin/busybox --install -s /bin
# Those for instructions that the emulated processor lacks refuse to load, and have plain twins.
for module in /modules/*; do insmod "$module" 2>/dev/null || true; done

mkdir /machine
mount -t 9p -o trans=virtio,ro,cache=loose,msize=524288 machine /machine
mount -t proc proc /machine/proc
mount -t sysfs sysfs /machine/sys
mount -t devtmpfs dev /machine/dev
mkdir /machine/dev/pts /machine/dev/shm
mount -t tmpfs tmpfs /machine/dev/shm
mount -t devpts -o ptmxmode=666 devpts /machine/dev/pts
mount -t cgroup2 cgroup2 /machine/sys/fs/cgroup
# As systemd would.
echo '+cpu +cpuset +memory +pids' >/machine/sys/fs/cgroup/cgroup.subtree_control
cp /command /machine/dev/shm/command

# Not chroot: the sandbox cannot pivot out of one. The kernel halts the guest when this ends.
# shellcheck disable=SC2016
exec switch_root /machine /usr/bin/env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin TMPDIR=/dev/shm /bin/sh -c '
    echo "Linux $(uname -r), $(stat --file-system --format=%T /sys/fs/cgroup)"
    xargs --delimiter="\n" env </dev/shm/command
    echo o >/proc/sysrq-trigger
    sleep 60'
