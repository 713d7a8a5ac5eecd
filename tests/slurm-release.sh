#!/bin/bash
# slurm-release.sh RELEASE TARGET_DIR [BUILD]: readies a Slurm other than the installed one for the
# sandbox. It makes a minimal Debian with that Slurm, once. With a BUILD, debug or release, it also
# builds the plugins against that Slurm's headers.
set -euo pipefail
self=$(readlink -f "$0")
declare -A suites=([24.11]=trixie [testing]=testing)
packages=(slurmctld slurmd slurm-client slurmdbd slurmrestd slurm-wlm-mysql-plugin libslurm-dev munge
    libpam-slurm-adopt openssh-server openssh-client openssl)

# As root, in namespaces that take its mounts and processes with them.
bootstrap() {
    local suite=$1 root=$2 mirror
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    [[ $mirror ]] || { echo "apt knows no Debian mirror; run apt-get update"; exit 1; }
    rm -rf --one-file-system "$root" "$root.draft"
    mkdir -p "$root.draft"
    cd "$root.draft"
    mkdir -p etc/dpkg/dpkg.cfg.d
    printf '%s\n' force-unsafe-io 'path-exclude=/usr/share/doc/*' >etc/dpkg/dpkg.cfg.d/sandbox
    debootstrap --variant=minbase "$suite" "$PWD" "$mirror"
    printf '#!/bin/sh\nexit 101\n' | install /dev/stdin usr/sbin/policy-rc.d
    cp /etc/hosts etc/hosts
    apt-config dump Acquire::http Acquire::https >etc/apt/apt.conf.d/machine
    mount -t proc proc proc
    DEBIAN_FRONTEND=noninteractive chroot . apt-get install --yes --no-install-recommends "${packages[@]}"
    chroot . apt-get clean
    echo "${packages[*]}" >packages
    mv -T "$root.draft" "$root"
}
if [[ $1 == bootstrap ]]; then
    bootstrap "$2" "$3"
    exit
fi

suite=${suites[$1]:?"sguard: SLURM must be one of: ${!suites[*]}"}
target=$2 work=$2/slurm-$1 build=${3:-}
cd "$(dirname "$self")/.."
mkdir -p "$work"
exec 9<"$work"
flock 9

if [[ $(cat "$work/root/packages" 2>/dev/null) != "${packages[*]}" ]]; then
    tests/setup.sh releases
    echo "sguard: about to fetch Debian $suite with its Slurm into $work, which needs root"
    as_root=(env)
    ((EUID == 0)) || as_root=(sudo env)
    if ! "${as_root[@]}" unshare --mount --pid --fork "$self" bootstrap "$suite" "$work/root" &>"$work/log"; then
        tail "$work/log" >&2
        echo "sguard: could not make Debian $suite; all of the output is in $work/log" >&2
        exit 1
    fi
fi

[[ $build ]] || exit 0

# What does not depend on Slurm need not be compiled twice.
[[ -d $work/$build ]] || (cd "$target" && cp -a --parents "$build"/{.fingerprint,build,deps/lib*} "$work")
SLURM_INCLUDE=$work/root/usr/include cargo build --profile "${build/debug/dev}" --locked --workspace --lib --target-dir "$work"
touch "$work/$build/built"
