//! What goes wrong while the jobs run. Each kill also proves that its daemon had not crashed.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use sguard_e2e::{Cluster, random};

pub const NODES: [&str; 4] = ["open1", "open2", "secure1", "secure2"];
const MOST_DAYS: i32 = 6;

/// Gives how often it did each thing.
pub fn run(cluster: &Cluster, is_over: &AtomicBool) -> BTreeMap<&'static str, u32> {
    let mut done = BTreeMap::new();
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
        let what = match random(turn, 12) {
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
    // Jobs that got a longer limit than the last edit allows would rightly be held for good.
    set_max_days(MOST_DAYS);
    done
}
