# shellcheck shell=bash
# OnDemand's job script reads this file in the session's directory, and then starts script.sh.

port=$(sed -n 's/^port: //p' connection.yml)
password=$(sed -n 's/^password: "\(.*\)"$/\1/p' connection.yml)
export JUPYTER_PORT=$port JUPYTER_TOKEN=$password
