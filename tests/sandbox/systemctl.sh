#!/bin/bash
# Stands in for systemctl, as the sandbox has no systemd. It starts sguard's daemons with the command and the
# capabilities of their units, and Slurm's and rsyslog as the sandbox does. A timer does nothing.
set -u
shopt -s nullglob extglob
verb=${1:-} units=()
for word in "${@:2}"; do [[ $word == -* ]] || units+=("${word%.service}"); done
[[ " $* " != *" --now "* ]] || case $verb in enable) verb=start ;; disable) verb=stop ;; esac

pid_of() {
    local file=/run/$1.pid
    [[ $1 != rsyslog ]] || file=/run/rsyslogd.pid
    [[ $1 != sguard-* ]] || file=/run/sguard/$1.pid
    [[ -s $file && -d /proc/$(<"$file") ]] && cat "$file"
}

setting() { cat /dev/null {/usr/local/lib,/usr/lib,/etc}/systemd/system/"$1".service{,.d/*} 2>/dev/null | sed -n "s/^$2=-\\?//p"; }

capabilities() {
    local listed
    listed=$(setting "$1" CapabilityBoundingSet | tr '[:upper:] ' '[:lower:],')
    if [[ $listed == '~'* ]]; then echo "${listed//?(\~)cap_/-}"; else echo "-all,${listed//cap_/+}"; fi
}

stop() {
    local pid
    pid=$(pid_of "$1") || return 0
    kill "$pid" && tail --pid="$pid" --sleep-interval=0.02 --follow /dev/null
}

start() {
    local words log=/var/log/slurm/$HOSTNAME.$1.log
    ! pid_of "$1" >/dev/null || return 0
    setting "$1" ExecStartPre | while read -ra words; do "${words[@]}" >>"$log" 2>&1; done
    case $1 in
    rsyslog) rsyslogd -f /run/rsyslog.conf ;;
    slurmctld | slurmdbd) "$1" ;;
    slurmd) if [[ -e /etc/slurm/slurm.conf ]]; then slurmd; else env -u SLURM_CONF slurmd --conf-server=controller; fi ;;
    *)
        if read -ra words < <(setting "$1" ExecStart); then
            env -u SLURM_CONF setsid --fork setpriv --no-new-privs --bounding-set="$(capabilities "$1")" "${words[@]}"
        else
            # The sandbox's own copy of sguard has no units.
            command -v "$1" >/dev/null || { echo "Unit $1.service not found." >&2; return 5; }
            setsid --fork "$1"
        fi
        ;;
    esac </dev/null >>"$log" 2>&1 || return
    for _ in {1..500}; do pid_of "$1" >/dev/null && return; sleep 0.02; done
    echo "$1 has not started; see $log" >&2
    return 1
}

case $verb in
daemon-reload | start | stop | restart | try-restart | is-active) ;;
*) exec /usr/bin/systemctl "$@" ;;
esac
for unit in "${units[@]}"; do
    [[ $unit != *.timer ]] || continue
    case $verb in
    start | stop) "$verb" "$unit" ;;
    restart) stop "$unit" && start "$unit" ;;
    try-restart) ! pid_of "$unit" >/dev/null || { stop "$unit" && start "$unit"; } ;;
    is-active) pid_of "$unit" >/dev/null ;;
    esac || exit
done
