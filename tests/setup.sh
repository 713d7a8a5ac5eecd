#!/bin/bash
# Installs those Debian packages of the named sets that are missing, and says so first.
set -euo pipefail

declare -A sets=(
    [compiler]="gcc libc6-dev libclang-dev"
    [build]="gcc libc6-dev libclang-dev libslurm-dev slurm-wlm-basic-plugins"
    [rpm]="rpm"
    [sandbox]="slurmctld slurmd slurm-client munge rsyslog rsyslog-relp openssl iproute2 e2fsprogs cryptsetup-bin util-linux procps nftables sudo
        swtpm tpm2-tools socat
        slurmdbd slurm-wlm-mysql-plugin mariadb-server-core mariadb-client-core"
    [test]="slurmrestd slapd nslcd libnss-ldapd bubblewrap crun busybox-static docker-registry openssh-server openssh-client xauth libpam-slurm-adopt
        openmpi-bin libpmix-dev python3-mpi4py python3-pip python3-venv jupyter-server python3-ipykernel
        prometheus prometheus-alertmanager curl git strace time rpm clustershell man-db systemd"
    [soak]="valgrind"
    [releases]="debootstrap"
    [lint]="shellcheck flake8 mypy"
    [science]="apache2-bin chromium chromium-driver ruby"
    [vm]="busybox-static cpio kmod jq"
)
# Debian starts these when it installs them. The sandbox runs its own, so the machine's stay off.
services=" slurmctld slurmd slurmdbd slurmrestd munge rsyslog slapd nslcd openssh-server prometheus prometheus-alertmanager docker-registry "

command -v cargo >/dev/null || { echo "sguard: Rust 1.89 or later is needed; see https://rustup.rs" >&2; exit 1; }
if [[ " $* " == *" sandbox "* ]]; then
    echo "sguard: the sandbox needs root, for its namespaces, mounts and Slurm daemons."
fi

missing=() new_services=()
for set in "$@"; do
    for package in ${sets[$set]}; do
        if [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) != installed ]]; then
            missing+=("$package")
            [[ $services != *" $package "* ]] || new_services+=("${package/openssh-server/ssh}")
        fi
    done
done
((${#missing[@]})) || exit 0

if ! command -v apt-get >/dev/null; then
    echo "sguard: this set-up is for Debian. Install your system's equivalents of: ${missing[*]}" >&2
    echo "sguard: then run \`make build\`." >&2
    exit 1
fi
echo "sguard: about to install with apt-get, which needs root: ${missing[*]}"
((${#new_services[@]} == 0)) || echo "sguard: these services will be left disabled: ${new_services[*]}"
if [[ -t 0 ]]; then
    read -r -t 15 -p "sguard: Enter goes on and Ctrl-C stops (goes on by itself in 15 s) " || echo
fi

as_root=(env)
((EUID == 0)) || as_root=(sudo env)
apt=("${as_root[@]}" DEBIAN_FRONTEND=noninteractive apt-get --quiet)
# One broken source of the machine's own need not stop us; the install says if ours is missing.
"${apt[@]}" update || true
"${apt[@]}" install --yes --no-install-recommends --no-remove "${missing[@]}"
if ((${#new_services[@]})) && [[ -d /run/systemd/system ]]; then
    # The socket would start rsyslog again.
    [[ " ${new_services[*]} " != *" rsyslog "* ]] || "${as_root[@]}" systemctl stop syslog.socket
    "${as_root[@]}" systemctl disable --now "${new_services[@]}"
fi
