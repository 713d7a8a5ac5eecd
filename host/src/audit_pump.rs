//! The thread in each daemon that chains the host's audit records, forwards them and counts them.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use sguard_audit::{Action, Chain, LOCAL_DIR, Outcome, Record, SPOOL_DIR, SYSLOG_SOCKET};

use crate::bell::Bell;
use crate::daemon::{Alarm, IDLE, repeat};
use crate::metrics::Page;

const RETRY: Duration = Duration::from_millis(250);

/// A metric's name, its help, and its label.
type Family = (&'static str, &'static str, &'static str);
const WIPES: Family = ("sguard_wipes_total", "Wipes after a job.", "outcome");
const DRAINS: Family = ("sguard_drains_total", "Drains of this node.", "outcome");
const INCIDENTS: Family = ("sguard_incident_steps_total", "Requeues, spares and hooks.", "outcome");
const REFUSALS: Family = ("sguard_refusals_total", "Jobs and changes that were refused.", "stage");
const COUNTED: [(Action, Outcome, Family, &str); 10] = [
    (Action::Wipe, Outcome::Success, WIPES, "success"),
    (Action::Wipe, Outcome::Failure, WIPES, "failure"),
    (Action::Drain, Outcome::Success, DRAINS, "success"),
    (Action::Drain, Outcome::Failure, DRAINS, "failure"),
    (Action::Incident, Outcome::Success, INCIDENTS, "success"),
    (Action::Incident, Outcome::Failure, INCIDENTS, "failure"),
    (Action::Submit, Outcome::Failure, REFUSALS, "submit"),
    (Action::Modify, Outcome::Failure, REFUSALS, "modify"),
    (Action::Hold, Outcome::Failure, REFUSALS, "start"),
    (Action::Start, Outcome::Failure, REFUSALS, "node"),
];
static COUNTS: [AtomicU64; COUNTED.len()] = [const { AtomicU64::new(0) }; COUNTED.len()];

/// Runs until the process ends, which it may at any moment without loss.
pub fn start() -> io::Result<()> {
    let chain = Chain::new(Path::new(LOCAL_DIR), &crate::name()?);
    let mut chaining = Alarm::new("chaining audit records");
    let mut forwarding = Alarm::new("forwarding audit records to rsyslog");
    // Its own changes to the spool ring too, which costs one empty round.
    repeat("audit", Bell::default().on(SPOOL_DIR), move || {
        let chained = chaining.check(chain.collect_and(Path::new(SPOOL_DIR), count));
        let forwarded = forwarding.check(chain.forward(Path::new(SYSLOG_SOCKET)));
        chained.and(forwarded).map_or(RETRY, |()| IDLE)
    })
}

fn count(record: &Record) {
    let kind = (record.action, record.outcome);
    if let Some(at) = COUNTED.iter().position(|&(action, outcome, ..)| (action, outcome) == kind) {
        COUNTS[at].fetch_add(1, Ordering::Relaxed);
    }
}

pub fn add_counts(page: &mut Page) {
    for ((_, _, (name, help, label), value), count) in COUNTED.iter().zip(&COUNTS) {
        page.counter(name, help).add(&[(label, value)], count.load(Ordering::Relaxed));
    }
}
