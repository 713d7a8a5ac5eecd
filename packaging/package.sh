#!/bin/bash
# package.sh deb|rpm DIR: makes the four packages in DIR from the build in BUILT. REVISION counts
# a site's own rebuilds.
set -euo pipefail
format=$1 out=$(realpath --canonicalize-missing "$2")
cd "$(dirname "$(readlink -f "$0")")/.."
# shellcheck source=packaging/slurm.sh
. packaging/slurm.sh
version=$("$BUILT/sguard" --version | cut -d' ' -f2) revision=${REVISION:-1}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
umask 022
mkdir -p "$out"
rm -f "$out"/sguard-*."$format"

parts=(common controller node login)
declare -A summaries=(
    [common]="Slurm for sensitive data: the command and the SPANK plugin"
    [controller]="Slurm for sensitive data: for the host of slurmctld"
    [node]="Slurm for sensitive data: for compute nodes"
    [login]="Slurm for sensitive data: for hosts that submit jobs"
)
declare -A daemons=([controller]=sguard-controld [node]=sguard-healthd)
for part in "${parts[@]}"; do
    mkdir "$work/$part"
    PREFIX=/usr DESTDIR=$work/$part packaging/install.sh "$part"
    find "$work/$part" -path '*/man/*' -type f -exec gzip -9n {} +
done

# Installing starts nothing. An upgrade restarts a daemon that runs, and removal waits for `sguard disable`.
after_install() { echo "{ systemctl daemon-reload; systemctl try-restart ${daemons[$1]}; } 2>/dev/null || true"; }
before_removal='/usr/bin/sguard disable --check'

# A SPANK plugin fits a release, and the plugins of slurmctld and slurmd only one version of it.
slurm_range() {
    from=$slurm_release until=$slurm_release.999
    [[ ! ${daemons[$1]:-} ]] || from=$slurm_version until=$slurm_release.$((slurm_micro + 1))
}

make_deb() {
    local part=$1 dir=$work/$1 full=$version-$revision+slurm$slurm_version slurm depends
    # A Slurm that no package owns is left to `sguard doctor`.
    slurm=$(dpkg-query --search "$plugin_dir/auth_munge.so" 2>/dev/null | cut -d: -f1) || true
    case $part in
    common) depends="libc6 (>= $(getconf GNU_LIBC_VERSION | cut -d' ' -f2)), libgcc-s1" ;;
    controller) depends="sguard-common (= $full), rsyslog, rsyslog-relp, openssl (>= 3)" ;;
    node) depends="sguard-common (= $full), rsyslog, rsyslog-relp, nftables, e2fsprogs" ;;
    login) depends="sguard-common (= $full)" ;;
    esac
    slurm_range "$part"
    mkdir "$dir/DEBIAN"
    cat >"$dir/DEBIAN/control" <<END
Package: sguard-$part
Version: $full
Architecture: $(dpkg --print-architecture)
Maintainer: sguard developers <root@localhost>
Section: admin
Priority: optional
Installed-Size: $(du -sk "$dir" | cut -f1)
Depends: $depends${slurm:+, $slurm (>= $from), $slurm (<< $until)}
Suggests: tpm2-tools, cosign
Description: ${summaries[$part]}
 It is built for Slurm $slurm_version, and does nothing until "sguard enable".
END
    # shellcheck disable=SC2016
    printf '#!/bin/sh\n[ "$1" != remove ] || %s\n' "$before_removal" | install /dev/stdin "$dir/DEBIAN/prerm"
    [[ ! ${daemons[$part]:-} ]] || printf '#!/bin/sh\n%s\n' "$(after_install "$part")" | install /dev/stdin "$dir/DEBIAN/postinst"
    dpkg-deb --root-owner-group -Zgzip --build "$dir" "$out" >/dev/null
}

spec_of() {
    local part=$1 slurm
    slurm=$(rpm --query --file "$plugin_dir/auth_munge.so" --queryformat '%{NAME}' 2>/dev/null) || slurm=
    slurm_range "$part"
    printf '%%package %s\nSummary: %s\n' "$part" "${summaries[$part]}"
    [[ $part == common ]] || echo "Requires: sguard-common = %{version}-%{release}"
    [[ ! $slurm ]] || echo "Requires: $slurm >= $from, $slurm < $until"
    [[ $part != controller ]] || echo "Requires: rsyslog, rsyslog-relp, openssl >= 3"
    [[ $part != node ]] || echo "Requires: rsyslog, rsyslog-relp, nftables, e2fsprogs, cryptsetup"
    printf '%%description %s\nIt is built for Slurm %s, and does nothing until "sguard enable".\n' "$part" "$slurm_version"
    # shellcheck disable=SC2016
    printf '%%preun %s\n[ "$1" != 0 ] || %s\n' "$part" "$before_removal"
    [[ ! ${daemons[$part]:-} ]] || printf '%%post %s\n%s\n' "$part" "$(after_install "$part")"
    echo "%files $part"
    find "$work/$part" -type f -printf '"/%P"\n' -o -type d -path "$work/$part/*/sguard*" -printf '%%dir "/%P"\n'
}

make_rpms() {
    {
        printf 'Name: sguard\nVersion: %s\nRelease: %s.slurm%s\n' "$version" "$revision" "$slurm_version"
        printf 'Summary: Slurm for sensitive data\nLicense: MIT OR Apache-2.0\nAutoProv: no\n%%description\n%%{summary}\n'
        printf '%%install\n'
        printf "cp -a '$work/%s/.' %%{buildroot}\n" "${parts[@]}"
        for part in "${parts[@]}"; do spec_of "$part"; done
    } >"$work/sguard.spec"
    rpmbuild --quiet -bb "$work/sguard.spec" --define "_topdir $work/rpm" --define "_rpmdir $out" \
        --define '_rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm' --define '_binary_payload w6.gzdio' \
        --define '__os_install_post %nil' --define 'debug_package %nil' --define '_build_id_links none'
}

case $format in
deb) for part in "${parts[@]}"; do make_deb "$part"; done ;;
rpm) make_rpms ;;
esac
ls "$out"/sguard-*."$format"
