#!/bin/bash
# python-tools.sh DIR PACKAGE...: installs PyPI's packages for the Python in DIR, which it creates
# as a virtual environment if there is none.
set -euo pipefail
dir=$1
shift
as_root=(env)
((EUID == 0)) || as_root=(sudo env)
[[ -x $dir/bin/pip ]] || "${as_root[@]}" /usr/bin/python3 -m venv "$dir"
pip=("$dir/bin/python" -m pip install --quiet)
if ! "${pip[@]}" --dry-run --no-index "$@" &>/dev/null; then
    echo "sguard: about to install from PyPI into $dir, which needs root: $*"
    "${as_root[@]}" "${pip[@]}" "$@"
fi
