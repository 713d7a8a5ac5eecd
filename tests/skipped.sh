#!/bin/bash
# skipped.sh COSIGN_DIR: prints the options that skip the tests which this machine cannot run.
set -euo pipefail

skip() {
    echo "sguard: test $1 is SKIPPED, as $2" >&2
    echo "--skip $1"
}

[[ -x $1/bin/cosign ]] || skip images::signed "there is no $1/bin/cosign"
grep -q '^core[^/]*$' /proc/sys/kernel/core_pattern ||
    skip a_core_dump_lands "this machine's core_pattern names no file in the working directory"
# landlock_create_ruleset gives Landlock's version, and 6 is the first with scopes.
python3 -c 'import ctypes; exit(ctypes.CDLL(None).syscall(444, None, 0, 1) < 6)' ||
    skip sessions_share_their_node "this kernel lacks Landlock's scopes"
