#!/bin/bash
# install.sh PART...: copies the files of common, controller, node or login to their places.
# It takes BUILT, and PREFIX, DESTDIR and UNIT_DIR as make does.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
# shellcheck source=packaging/slurm.sh
. packaging/slurm.sh
prefix=${PREFIX:-/usr/local} root=${DESTDIR:-}
units=${UNIT_DIR:-$prefix/lib/systemd/system}
umask 022

put() { install -D --mode="$1" --target-directory="$root$2" "${@:3}"; }

# For files that name the programs.
put_with_prefix() {
    local mode=$1 dir=$root$2 file
    for file in "${@:3}"; do
        mkdir -p "$dir"
        sed "s|/usr/local/|$prefix/|g" "$file" >"$dir/${file##*/}"
        chmod "$mode" "$dir/${file##*/}"
    done
}

put_plugin() { install -D --mode=644 "$BUILT/lib$1" "$root$2/$1"; }

for part in "$@"; do
    case $part in
    common)
        put 755 "$prefix/bin" "$BUILT/sguard"
        put_plugin spank_sguard.so "$plugin_dir"
        put_with_prefix 755 "$prefix/lib/sguard/bin" packaging/sattach
        put_with_prefix 644 /etc/profile.d packaging/zz-sguard.sh
        put_with_prefix 644 "$units" packaging/units/sguard-doctor.*
        "$BUILT/sguard" write-help "$root$prefix/share"
        put_with_prefix 644 "$prefix/share/sguard" slurm-conf/*.{conf,toml} slurm-conf/sudoers
        put_with_prefix 755 "$prefix/share/sguard" slurm-conf/*.sh
        put 644 "$prefix/share/sguard/starters" slurm-conf/starters/*
        find ondemand -type f -exec cp --parents --no-preserve=ownership --target-directory="$root$prefix/share/sguard" {} +
        chmod -R u=rwX,go=rX "$root$prefix/share/sguard/ondemand"
        put 644 "$prefix/share/doc/sguard" README.md CHANGELOG.md LICENSE-*
        put_with_prefix 644 "$prefix/share/doc/sguard/docs" docs/*.md
        ;;
    controller)
        put 755 "$prefix/sbin" "$BUILT"/sguard-{controld,prolog-ctld}
        put_plugin job_submit_sguard.so "$plugin_dir"
        put_with_prefix 644 "$units" packaging/units/sguard-{controld.service,canary.*}
        put_with_prefix 644 "$units/slurmctld.service.d" packaging/units/sguard.conf
        put_with_prefix 644 "$prefix/share/man/man8" packaging/man/sguard-controld.8
        put 644 "$prefix/share/sguard/monitoring" monitoring/*
        ;;
    node)
        put 755 "$prefix/sbin" "$BUILT"/sguard-{healthd,prolog,epilog}
        install -D --mode=644 "$BUILT/libjob_container_sguard.so" "$root$plugin_dir/${namespace_kind}_sguard.so"
        put_plugin pam_sguard.so "$prefix/lib/security"
        put_with_prefix 644 "$units" packaging/units/sguard-healthd.service
        put_with_prefix 644 "$prefix/share/man/man8" packaging/man/sguard-healthd.8
        ;;
    login) ;;
    *)
        echo "sguard: the parts are common, controller, node and login, and not $part" >&2
        exit 2
        ;;
    esac
done
