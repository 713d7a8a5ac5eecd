#!/bin/bash
# run.sh TARGET_DIR [TEST...]: runs end-to-end tests on Debian's own kernel, with cgroup v2 alone.
#
# The guest has no disk: it sees this machine's files, read-only. QEMU emulates the processor, so
# this works inside a virtual machine too; VM_ACCEL=kvm is faster where there is KVM.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
work=$1/vm
shift
# Those that depend on the kernel and on cgroups. `make test-vm TESTS=::` runs all.
(($#)) || set -- cgroup_version nothing_is_left the_demo the_marker_is shared_node outside_process \
    processes:: temporary_files a_core_dump a_job_reaches only_listed only_a_controller a_job_takes_no_port no_source_route sends_to_the_slurmd no_packet a_firewall_leaves console:: sbcast:: a_container a_sensitive_store \
    dm_crypt each_back_end takes_the_next nothing_in_scratch a_volume_that each_requirement a_file_that_anybody \
    they_reach_each_other a_web_proxy without_landlock a_job_from_the_home
mkdir -p "$work"

# Unpacked, not installed: the machine's own boot stays as it is.
kernel=$(apt-cache depends linux-image-amd64 | sed -n 's/^ *Depends: //p')
release=${kernel#linux-image-}
if [[ ! -e $work/$release/lib/modules/$release/modules.dep ]]; then
    echo "sguard: downloading $kernel into $work"
    (cd "$work" && apt-get download "$kernel" && dpkg-deb --extract "$kernel"_*.deb "$release" && rm "$kernel"_*.deb)
    /sbin/depmod --basedir "$work/$release" "$release"
fi

# Likewise, as installing it can mean removing a newer qemu-utils.
qemu=(qemu-system-x86_64)
if ! command -v qemu-system-x86_64 >/dev/null; then
    usr=$work/qemu/usr
    if [[ ! -d $usr ]]; then
        echo "sguard: downloading QEMU into $work"
        apt-get --simulate --no-install-recommends install qemu-system-x86 | awk '$1 == "Inst" { print $2 }' |
            (cd "$work" && xargs apt-get download && find . -maxdepth 1 -name '*.deb' -exec dpkg-deb --extract {} qemu.draft \; -delete)
        mv "$work/qemu.draft" "$work/qemu"
    fi
    libraries=$usr/lib/x86_64-linux-gnu
    qemu=("LD_LIBRARY_PATH=$libraries:$work/qemu/lib/x86_64-linux-gnu" "QEMU_MODULE_DIR=$libraries/qemu"
        "$usr/bin/qemu-system-x86_64" -L "$usr/share/seabios" -L "$usr/share/qemu")
fi

initrd=$work/initrd
rm -rf "$initrd"
mkdir -p "$initrd"/{bin,modules}
cp /bin/busybox "$initrd/bin/"
cp "$here/init.sh" "$initrd/init"
/sbin/modprobe --dirname "$work/$release" --set-version "$release" --show-depends --all \
    virtio_pci 9pnet_virtio 9p overlay veth bridge loop ext4 crc32c_generic xts cts ecb sha512_generic \
    nf_tables dm_crypt |
    awk '$1 == "insmod" && !seen[$2]++ { print ++count + 100, $2 }' |
    while read -r order module; do cp "$module" "$initrd/modules/$order.ko"; done
# An emulated processor is too slow for programs that are not optimised.
echo SGUARD_TEST_BUILD=release >"$initrd/command"
cargo test --locked --workspace --test e2e --no-run --message-format=json |
    jq -r 'select(.target.name == "e2e").executable' >>"$initrd/command"
printf '%s\n' --test-threads=1 --include-ignored "$@" >>"$initrd/command"
(cd "$initrd" && find . | cpio --quiet --create --format=newc --owner=0:0) >"$work/initrd.cpio"

as_root=(env)
((EUID == 0)) || as_root=(sudo env)
"${as_root[@]}" "${qemu[@]}" -accel "${VM_ACCEL:-tcg}" -smp 2 -m 4G -nodefaults -no-reboot -display none -serial stdio \
    -kernel "$work/$release/boot/vmlinuz-$release" -initrd "$work/initrd.cpio" \
    -append "console=ttyS0 quiet loglevel=1 panic=-1 mitigations=off cgroup_no_v1=all" \
    -virtfs local,path=/,mount_tag=machine,security_model=passthrough,readonly=on,multidevs=remap </dev/null |
    tee "$work/console.log"
grep -q '^test result: ok\. [1-9]' "$work/console.log"
