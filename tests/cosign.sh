#!/bin/bash
# cosign.sh DIR: installs conda-forge's cosign there, as Debian 12 has none.
set -euo pipefail
[[ ! -x $1/bin/cosign ]] || exit 0
if ! micromamba=$(command -v micromamba); then
    echo "sguard: without micromamba there is no cosign, and what needs it is SKIPPED; or put one at $1/bin/cosign" >&2
    exit 0
fi
echo "sguard: about to install cosign from conda-forge into $1, which needs root"
as_root=(env)
((EUID == 0)) || as_root=(sudo env)
"${as_root[@]}" "$micromamba" create --quiet --yes --prefix "$1" --channel conda-forge cosign=3.0
