//! The daemons keep working while one of their tasks cannot.

use sguard_e2e::Cluster;

const PID_FILE: &str = "/run/sguard/sguard-controld.pid";
const SCRAPE: &str = "curl --silent --noproxy '*' 127.0.0.1:9467/metrics";
/// Prints how many of the daemon's calls of sinfo hang.
const HUNG_CALLS: &str = "pgrep --count --parent $(cat /run/sguard/sguard-controld.pid) -x sleep";

/// The task that surveys Slurm is stuck in sinfo, and those that follow it wait.
fn with_blocked_tasks() -> Cluster {
    let cluster = Cluster::with_health("");
    cluster.metric("controller", &["sguard_slurmctld_up 1"]);
    cluster.write("/run/hang", "#!/bin/sh\nexec /bin/sleep 600\n");
    cluster.admin("mount --bind /run/hang $(command -v sinfo)");
    cluster.admin("scontrol update NodeName=open1 Comment=changed");
    cluster.until(&format!("test $({HUNG_CALLS}) -ge 1"));
    cluster
}

#[test]
fn a_scrape_waits_for_no_blocked_task() {
    let cluster = with_blocked_tasks();
    // A task that had given up would have published that slurmctld is down.
    assert!(cluster.admin(SCRAPE).contains("\nsguard_slurmctld_up 1\n"));
}

#[test]
fn sigterm_waits_for_no_blocked_task() {
    let cluster = with_blocked_tasks();
    let hung = cluster.admin(&HUNG_CALLS.replace("--count", "--oldest"));
    cluster.stop("controller", PID_FILE);
    // A daemon that had waited for the call would have killed it at its time limit.
    cluster.admin(&format!("kill -0 {hung}"));
}

#[test]
fn the_metrics_are_served_once_a_taken_port_is_free() {
    let cluster = Cluster::start();
    cluster.stop("controller", PID_FILE);
    let holder = "sh -c 'echo $$ >/run/holder.pid; exec socat TCP-LISTEN:9467,bind=127.0.0.1,reuseaddr,fork EXEC:\"echo taken\"'";
    cluster.start_daemon("controller", holder);
    cluster.until("socat -u TCP:127.0.0.1:9467 - | grep taken");
    cluster.start_daemon("controller", "sguard-controld");
    cluster.until("grep 'listening for Prometheus fails' /var/log/slurm/restarted.log");
    cluster.stop("controller", "/run/holder.pid");
    cluster.metric("controller", &["sguard_policy_valid 1"]);
}
