//! Sixteen writers on a node, while they, the daemon and both rsyslogs are killed at random.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs, thread};

use sguard_audit::{Event, Outcome, Record, Spool};
use sguard_audit_chain::entries;
use sguard_e2e::Cluster;

use crate::measure::{random, report};

pub const WRITE_HERE: &str = "--write-here";
const WRITERS: usize = 16;
const KILLS: usize = 300;

/// Prints the id of each record that the spool has taken.
pub fn write_here() -> ExitCode {
    let spool = Spool::of_root();
    for count in 0.. {
        let length = if count % 100 == 99 { 30_000 } else { 100 };
        let record = Record::new(Event::Hold, Outcome::Success, "x".repeat(length)).unwrap();
        if spool.append(&record).is_ok() {
            std::io::stdout().write_all(format!("{}\n", record.id).as_bytes()).unwrap();
        }
        thread::sleep(Duration::from_millis(30));
    }
    ExitCode::FAILURE
}

pub fn run() -> bool {
    let cluster = Cluster::start();
    fs::copy(env::current_exe().unwrap(), cluster.path("/data/writer")).unwrap();
    let kill = |file: &str| {
        format!("pid=$(cat {file}); kill -9 $pid; tail --pid=$pid -s 0.01 -f /dev/null; rm {file}")
    };
    let writer = |number| {
        format!(
            "setsid /data/writer {WRITE_HERE} >>/data/acknowledged 2>&1 & echo $! >/run/writer{number}"
        )
    };
    let (rsyslog, healthd) = ("/run/rsyslogd.pid", "/run/sguard/sguard-healthd.pid");
    let start_rsyslog = "rsyslogd -f /run/rsyslog.conf";
    (0..WRITERS).for_each(|number| drop(cluster.on("secure1", &writer(number)).succeeds()));

    for turn in 0..KILLS {
        // For a sixth of the run each, the node's rsyslog and then the controller's stay away.
        let away = |turn| {
            [(1, "secure1"), (3, "controller")]
                .into_iter()
                .find(|it| it.0 == turn * 6 / KILLS)
                .map(|it| it.1)
        };
        match (away(turn.max(1) - 1), away(turn)) {
            (None, Some(host)) => cluster.stop(host, rsyslog),
            (Some(host), None) => drop(cluster.on(host, start_rsyslog).succeeds()),
            _ => {}
        }
        let (host, script) = match (random(turn, 10), random((turn, 1), WRITERS)) {
            (0, _) if away(turn) != Some("secure1") => {
                ("secure1", format!("{}; {start_rsyslog}", kill(rsyslog)))
            }
            (1, _) if away(turn) != Some("controller") => {
                ("controller", format!("{}; {start_rsyslog}", kill(rsyslog)))
            }
            (2..5, _) => {
                let start = format!(
                    "setsid --fork sguard-healthd &>/dev/null; until test -s {healthd}; do sleep 0.01; done"
                );
                ("secure1", format!("{}; {start}", kill(healthd)))
            }
            (_, number) => (
                "secure1",
                format!("{}; {}", kill(&format!("/run/writer{number}")), writer(number)),
            ),
        };
        cluster.on(host, &script).succeeds();
        thread::sleep(Duration::from_millis(random((turn, 2), 200) as u64));
    }
    cluster.on("secure1", "kill -9 $(cat /run/writer*); sguard audit rotate").succeeds();
    cluster.until("cat /var/log/sguard/secure1/* | grep -q 'ran: sguard audit rotate'");

    let (mut arrived, central) = (BTreeSet::new(), cluster.path("/var/log/sguard"));
    let note = |_: &[u8], record: &Record| {
        arrived.insert(record.id.clone());
        false
    };
    entries(&central, None, note).unwrap();
    let acknowledged = cluster.admin("cat /data/acknowledged");
    let lost = acknowledged.lines().filter(|&id| !arrived.contains(id)).count();
    let verified = cluster.on("controller", "sguard audit verify");
    let verdict = if verified.status == 0 { "the central copy verifies" } else { &verified.stdout };
    let detail = format!("of {}, after {KILLS} kills; {verdict}", acknowledged.lines().count());
    report(
        "acknowledged records that are lost",
        &lost.to_string(),
        "0",
        lost == 0 && verified.status == 0,
        &detail,
    )
}
