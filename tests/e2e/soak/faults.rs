//! What goes wrong while the jobs run. Each kill also proves that its daemon had not crashed.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use sguard_e2e::DiskFault::{self, Dead, Full, Hung, ReadOnly};
use sguard_e2e::{Cluster, random};

pub const NODES: [&str; 4] = ["open1", "open2", "secure1", "secure2"];
const MOST_DAYS: i32 = 6;
/// Each is thrown on one node and on all.
const START_FAULTS: [(&str, DiskFault, [&str; 2]); 6] = [
    ("/vault/trial", Dead, ["dead stores on one node", "dead stores on all"]),
    ("/vault/trial", Hung, ["hung stores on one node", "hung stores on all"]),
    ("/var/lib/sguard/scratch", Full, ["full scratch on one node", "full scratch on all"]),
    ("/var/spool/sguard", Full, ["full spools on one node", "full spools on all"]),
    (
        "/var/lib/sguard/scratch",
        ReadOnly,
        ["read-only scratch on one node", "read-only scratch on all"],
    ),
    ("/var/lib/sguard/jobs", ReadOnly, ["read-only disks on one node", "read-only disks on all"]),
];
/// Longer than a node waits for a store.
const LASTS: Duration = Duration::from_secs(14);

/// Gives how often it did each thing.
pub fn run(cluster: &Cluster, is_over: &AtomicBool) -> BTreeMap<&'static str, u32> {
    let (mut done, mut start_faults) = (BTreeMap::new(), 0);
    let set_max_days = |days| {
        cluster.admin(&format!(
            "sed -i 's/^max_time = .*/max_time = \"{days}-0\"/' /etc/slurm/sguard.toml"
        ))
    };
    for turn in (0..).take_while(|_| !is_over.load(Ordering::Relaxed)) {
        let (node, pause) =
            (NODES[random((turn, 0), NODES.len())], || thread::sleep(Duration::from_secs(2)));
        let kill_and_start = |host, daemon| {
            cluster.kill(host, &format!("/run/sguard/{daemon}.pid"));
            pause();
            cluster.start_daemon(host, daemon);
        };
        let what = match random(turn, 14) {
            _ if turn % 4 == 3 => {
                start_faults += 1;
                start_fault(cluster, start_faults - 1, node)
            }
            13 => {
                step_clock(cluster, [1999, 2999][random((turn, 1), 2)]);
                "steps of the clock"
            }
            12 => {
                let stall =
                    "pid=$(cat /run/slurmctld.pid); kill -STOP $pid; sleep 12; kill -CONT $pid";
                cluster.admin(stall);
                "stalls of slurmctld"
            }
            0..3 => {
                set_max_days(2 + turn % (MOST_DAYS - 1));
                "policy edits"
            }
            3 => {
                cluster.admin("echo broken >>/etc/slurm/sguard.toml");
                pause();
                cluster.admin("sed -i /^broken/d /etc/slurm/sguard.toml");
                "broken edits"
            }
            4..7 => {
                kill_and_start(node, "sguard-healthd");
                "kills of sguard-healthd"
            }
            7 => {
                kill_and_start("controller", "sguard-controld");
                "kills of sguard-controld"
            }
            8 => {
                cluster.restart_slurmctld();
                "restarts of slurmctld"
            }
            9 => {
                let host = [node, "controller"][random((turn, 1), 2)];
                cluster.kill(host, "/run/rsyslogd.pid");
                cluster.on(host, "rsyslogd -f /run/rsyslog.conf").succeeds();
                "kills of rsyslog"
            }
            _ => {
                cluster.inject(node, &["xid=79"]);
                cluster.wait_for_reason(node, "Xid 79");
                sguard_e2e::wait_for("the node to return", || {
                    cluster.undrain(node);
                    pause();
                    (cluster.on(node, "sguard health check").status == 0
                        && cluster.reason(node) == "none")
                        .then_some(())
                });
                "GPU faults"
            }
        };
        *done.entry(what).or_default() += 1;
        pause();
        pause();
    }
    assert!(start_faults >= 2 * START_FAULTS.len(), "the run was too short for every start fault");
    done
}

/// Throws the fault with this number, and repairs it. Nobody resumes a node or releases a job.
fn start_fault(cluster: &Cluster, number: usize, one: &str) -> &'static str {
    let ((dir, fault, names), is_on_all) =
        (START_FAULTS[number / 2 % START_FAULTS.len()], number % 2 == 1);
    // The first round goes to a node that needs the store and the scratch.
    let one = if number < 2 * START_FAULTS.len() { "secure1" } else { one };
    let nodes = if is_on_all { &NODES[..] } else { &[one] };
    nodes.iter().for_each(|node| cluster.break_dir(node, dir, fault));
    thread::sleep(LASTS);
    nodes.iter().for_each(|node| cluster.repair_dir(node, dir, fault));
    names[usize::from(is_on_all)]
}

/// The sandbox shares the host's clock, so this moves the times in the snapshot instead. To the
/// plugin, that is the same as a step of the clock since the daemon's last write.
fn step_clock(cluster: &Cluster, year: u32) {
    cluster.admin(&format!(
        r#"pid=$(cat /run/sguard/sguard-controld.pid); kill -STOP $pid; trap 'kill -CONT $pid' EXIT
        sed -Ei 's/(_at":")[0-9]+/\1{year}/g' /var/spool/slurmctld/sguard/controller.json; sleep 2
        for class in public phi; do
            runuser -u clinician -- sbatch --hold --parsable -o /dev/null --data-class=$class --wrap=true | xargs scancel
        done"#
    ));
}
