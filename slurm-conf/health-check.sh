#!/bin/sh
# Name this script as HealthCheckProgram in slurm.conf, since that setting cannot take arguments.
# On a node where sguard-healthd is running, the script changes nothing.
exec /usr/local/bin/sguard health check --drain
