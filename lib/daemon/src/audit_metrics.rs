//! What a daemon counts of the records that pass through it, for Prometheus.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{LazyLock, Mutex};

use jiff::{SignedDuration, Timestamp};
use sguard_audit::{Action, Outcome, Record};
use sguard_sys::thread::locked;

use crate::metrics::Page;

/// A metric's name, its help, and its label.
type Family = (&'static str, &'static str, &'static str);
const WIPES: Family = ("sguard_wipes_total", "Wipes after a job.", "outcome");
const DRAINS: Family = ("sguard_drains_total", "Drains of this node.", "outcome");
const INCIDENTS: Family = ("sguard_incident_steps_total", "Requeues, spares and hooks.", "outcome");
const REFUSALS: Family = ("sguard_refusals_total", "Jobs and changes that were refused.", "stage");
const COUNTED: [(Action, Outcome, Family, &str); 11] = [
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
    (Action::Image, Outcome::Failure, REFUSALS, "step"),
];
const RECENT: SignedDuration = SignedDuration::from_mins(15);
const MOST_RECENT_REFUSALS: usize = 10_000;

#[derive(Default)]
struct Counts {
    by_kind: [u64; COUNTED.len()],
    /// When, and whom.
    refusals: VecDeque<(Timestamp, Option<String>)>,
    denied_packets: u64,
    /// What has been counted of each running job's, by its id and restart count.
    denied_so_far: BTreeMap<(u32, u32), u64>,
    files_opened: u64,
    policy_changed_at: i64,
    is_failing: [bool; 2],
    is_siem_failing: bool,
}

static COUNTS: LazyLock<Mutex<Counts>> = LazyLock::new(Mutex::default);

pub(super) fn see(record: &Record) {
    let (kind, mut counts) = ((record.action, record.outcome), locked(&COUNTS));
    if let Some(at) = COUNTED.iter().position(|&(action, outcome, ..)| (action, outcome) == kind) {
        counts.by_kind[at] += 1;
    }
    let details = record.details.as_ref().unwrap_or(&serde_json::Value::Null);
    match record.action {
        Action::Submit | Action::Modify if record.outcome == Outcome::Failure => {
            if counts.refusals.len() == MOST_RECENT_REFUSALS {
                counts.refusals.pop_front();
            }
            counts.refusals.push_back((record.time, record.uid.clone()));
        }
        Action::Deny if details["final"] == true => {
            let counted =
                record.job.zip(record.restart).and_then(|it| counts.denied_so_far.remove(&it));
            let packets = details["packets"].as_u64().unwrap_or(0);
            counts.denied_packets += packets.saturating_sub(counted.unwrap_or(0));
        }
        Action::Files => counts.files_opened += details["count"].as_u64().unwrap_or(0),
        Action::Policy if details["previous"].is_string() => {
            counts.policy_changed_at = record.time.as_second();
        }
        _ => {}
    }
}

/// For a running job, whose records come only with each new destination. `packets` is from its start.
pub fn see_denied(run: sguard_types::Run, packets: u64) {
    if packets > 0 {
        let mut counts = locked(&COUNTS);
        let counted = counts.denied_so_far.insert((run.job.get(), run.restart), packets);
        counts.denied_packets += packets.saturating_sub(counted.unwrap_or(0));
    }
}

/// Chaining, and forwarding.
pub(super) fn set_working(steps: [bool; 2]) {
    locked(&COUNTS).is_failing = steps.map(|works| !works);
}

pub(super) fn set_siem_working(works: bool) {
    locked(&COUNTS).is_siem_failing = !works;
}

pub fn add_to(page: &mut Page, is_controller: bool) {
    let is_full = sguard_audit::full_dir(is_controller).is_some();
    let counts = locked(&COUNTS);
    for ((_, _, (name, help, label), value), count) in COUNTED.iter().zip(counts.by_kind) {
        page.counter(name, help).add(&[(label, value)], count);
    }
    page.gauge("sguard_audit_disk_full", "Whether a disk of the audit log is down to its reserve.")
        .add(&[], u8::from(is_full));
    let [chain, forward] = counts.is_failing;
    for (step, fails) in [("chain", chain), ("forward", forward || counts.is_siem_failing)] {
        page.gauge("sguard_audit_failing", "Whether audit records wait for a step that fails.")
            .add(&[("step", step)], u8::from(fails));
    }
    if !is_controller {
        page.counter("sguard_denied_packets_total", "Packets of jobs that the firewall refused.")
            .add(&[], counts.denied_packets);
        page.counter("sguard_files_opened_total", "Files that jobs opened in recorded stores.")
            .add(&[], counts.files_opened);
        return;
    }
    let (since, mut by_user) = (Timestamp::now() - RECENT, BTreeMap::<_, u64>::new());
    for (_, uid) in counts.refusals.iter().filter(|(time, _)| *time > since) {
        *by_user.entry(uid).or_default() += 1;
    }
    page.gauge("sguard_refusals_of_one_user", "The most that any user has had in 15 minutes.")
        .add(&[], by_user.into_values().max().unwrap_or(0));
    page.gauge(
        "sguard_policy_changed_seconds",
        "When the policy last changed; 0 if not since the start.",
    )
    .add(&[], counts.policy_changed_at);
}
