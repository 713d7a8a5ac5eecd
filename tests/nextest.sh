#!/bin/bash
# nextest.sh DIR: builds cargo-nextest into DIR/bin, unless cargo has one already.
set -euo pipefail
! cargo nextest --version &>/dev/null || exit 0
echo "sguard: building cargo-nextest from crates.io into $1"
# A release that the oldest Rust for sguard can build.
cargo install --locked --root "$1" cargo-nextest@0.9.100
