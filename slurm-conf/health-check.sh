#!/bin/sh
# For HealthCheckProgram, which takes no arguments. Where sguard-healthd runs, it changes nothing.
exec /usr/local/bin/sguard health check --drain
