#!/bin/bash
# Creates TLS certificates for a site that has no CA of its own. For each HOST, it writes
# DIR/HOST/{ca.pem,host.pem,host.key}, which belong in that host's /etc/sguard/tls.
# If DIR already has a CA, that CA is reused. Never copy DIR/ca.key to a node. Needs OpenSSL 3.
set -euo pipefail
(($# > 1)) || { echo "usage: $0 DIR HOST..." >&2; exit 2; }
umask 077
mkdir -p "$1"
cd "$1"
shift

issue() {
    openssl req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc "$@" 2> >(grep -v '^-----$' >&2)
}

[[ -e ca.key ]] || issue -days 3650 -subj "/CN=sguard audit CA" -keyout ca.key -out ca.pem \
    -addext basicConstraints=critical,CA:true -addext keyUsage=critical,keyCertSign
for host in "$@"; do
    [[ $host =~ ^[[:alnum:]][[:alnum:]._-]*$ ]] || { echo "sguard: $host is no host name" >&2; exit 2; }
    mkdir -p "$host"
    cp ca.pem "$host"
    issue -days 1095 -subj "/CN=$host" -CA ca.pem -CAkey ca.key -keyout "$host/host.key" -out "$host/host.pem" \
        -addext basicConstraints=CA:false -addext "subjectAltName=DNS:$host"
done
