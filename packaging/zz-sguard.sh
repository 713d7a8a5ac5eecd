# shellcheck shell=sh
# Puts sguard's sattach before Slurm's. It is named to run after the site's own scripts.
PATH=/usr/local/lib/sguard/bin:$PATH
