#!/bin/bash
# Stands in for root's ssh from the controller, as the sandbox's hosts run no sshd.
[[ $EUID == 0 && $HOSTNAME == controller ]] || exec /usr/bin/ssh "$@"
while getopts :o:l:p:i:F:aqtTx _; do :; done
shift $((OPTIND - 1))
host=${1#root@}
shift
[[ -e /.sandbox/$host.pid || $host == controller ]] || { echo "ssh: connect to host $host: No route to host" >&2; exit 255; }
# The hosts share one package database.
lock=()
[[ ! $* =~ apt|dpkg|rpm ]] || lock=(flock --close /.sandbox/packages.lock)
# A node's TPM has no resource manager here, and takes one caller at a time.
[[ ! $* =~ tpm-answer ]] || lock=(flock --close "/.sandbox/$host.tpm.lock")
exec "${lock[@]}" sguard-sandbox on "$host" -- env -u SLURM_CONF -u SUDO_UID -u SUDO_USER bash -c "$*"
