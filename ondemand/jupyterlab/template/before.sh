# shellcheck shell=bash
# OnDemand's job script reads this file in the session's directory, and then starts script.sh.
# It also writes connection.yml anew from these variables, and a requeued job reads that copy.

staged() { sed -n "s/^$1: //p" connection.yml; }
# shellcheck disable=SC2034
session_id=$(staged session_id) port=$(staged port) password=$(staged password)
export JUPYTER_PORT=$port JUPYTER_TOKEN=$password
