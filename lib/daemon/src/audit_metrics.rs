//! The metrics that a daemon derives from the audit records that it chains.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::Mutex;

use jiff::{SignedDuration, Timestamp};
use sguard_audit::event::{Deny, PolicyModes};
use sguard_audit::{Action, Event, Outcome, Record};
use sguard_sys::thread::locked;
use sguard_types::Run;

use crate::metrics::Page;

/// The counters of records by outcome: each one's action, name and help.
const BY_OUTCOME: [(Action, &str, &str); 3] = [
    (Action::Wipe, "sguard_wipes_total", "Wipes after a job."),
    (Action::Drain, "sguard_drains_total", "Drains of this node."),
    (Action::Incident, "sguard_incident_steps_total", "Requeues, spares and hooks."),
];
/// The actions whose failure is a refusal, each with its `stage` label.
const REFUSAL_STAGES: [(Action, &str); 5] = [
    (Action::Submit, "submit"),
    (Action::Modify, "modify"),
    (Action::Hold, "start"),
    (Action::Start, "node"),
    (Action::Image, "step"),
];
const RECENT: SignedDuration = SignedDuration::from_mins(15);
const MOST_RECENT_REFUSALS: usize = 10_000;

/// The lock is never held across I/O.
#[derive(Default)]
pub struct AuditMetrics(Mutex<Counts>);

#[derive(Default)]
pub(crate) struct Counts {
    /// The number of records, by the name of their action and whether they tell of a success.
    records: BTreeMap<(&'static str, bool), u64>,
    /// The time and the user of each recent refusal.
    refusals: VecDeque<(Timestamp, Option<String>)>,
    denied_packets: u64,
    /// Each running job's share of `denied_packets`, by its id and restart count.
    denied_so_far: BTreeMap<(u32, u32), u64>,
    files_opened: u64,
    policy_changed_at: i64,
    pub is_chain_failing: bool,
    pub is_forward_failing: bool,
    pub is_siem_failing: bool,
}

impl AuditMetrics {
    pub(crate) fn update(&self, change: impl FnOnce(&mut Counts)) {
        change(&mut locked(&self.0));
    }

    pub(crate) fn count_record(&self, record: &Record) {
        let (mut counts, is_success) = (locked(&self.0), record.outcome == Outcome::Success);
        *counts.records.entry((record.action().name(), is_success)).or_default() += 1;
        match record.event() {
            Event::Submit(_) | Event::Modify(_) if !is_success => {
                if counts.refusals.len() == MOST_RECENT_REFUSALS {
                    counts.refusals.pop_front();
                }
                counts.refusals.push_back((record.time, record.uid.clone()));
            }
            Event::Deny(Deny { is_final: true, packets, .. }) => {
                let counted =
                    record.job.zip(record.restart).and_then(|it| counts.denied_so_far.remove(&it));
                counts.denied_packets += packets.saturating_sub(counted.unwrap_or(0));
            }
            Event::Files(Some(files)) => counts.files_opened += files.count,
            Event::Policy(Some(PolicyModes { previous: Some(_), .. })) => {
                counts.policy_changed_at = record.time.as_second();
            }
            _ => {}
        }
    }

    /// Takes a running job's total of denied packets. Its audit records would lag behind, because
    /// one is written only for each new destination.
    pub fn count_denied(&self, run: Run, packets: u64) {
        if packets > 0 {
            let mut counts = locked(&self.0);
            let counted = counts.denied_so_far.insert((run.job.get(), run.restart), packets);
            counts.denied_packets += packets.saturating_sub(counted.unwrap_or(0));
        }
    }

    pub fn write_for_node(&self, page: &mut Page) -> fmt::Result {
        let counts = locked(&self.0);
        counts.write_common(page, None)?;
        page.counter("sguard_denied_packets_total", "Packets of jobs that the firewall refused.")?
            .value(counts.denied_packets)?;
        page.counter("sguard_files_opened_total", "Files that jobs opened in recorded stores.")?
            .value(counts.files_opened)
    }

    pub fn write_for_controller(&self, page: &mut Page, is_verify_failing: bool) -> fmt::Result {
        let counts = locked(&self.0);
        counts.write_common(page, Some(is_verify_failing))?;
        let (since, mut by_user) = (Timestamp::now() - RECENT, BTreeMap::<_, u64>::new());
        for (_, uid) in counts.refusals.iter().filter(|(time, _)| *time > since) {
            *by_user.entry(uid).or_default() += 1;
        }
        page.gauge("sguard_refusals_of_one_user", "The most refusals of one user in 15 minutes.")?
            .value(by_user.into_values().max().unwrap_or(0))?;
        let help = "When the policy last changed; 0 if not since the daemon's start.";
        page.gauge("sguard_policy_changed_seconds", help)?.value(counts.policy_changed_at)
    }
}

impl Counts {
    fn write_common(&self, page: &mut Page, is_verify_failing: Option<bool>) -> fmt::Result {
        let count = |action: Action, is_success| {
            *self.records.get(&(action.name(), is_success)).unwrap_or(&0)
        };
        for (action, name, help) in BY_OUTCOME {
            let mut counter = page.counter(name, help)?;
            counter.sample(&[("outcome", "success")], count(action, true))?;
            counter.sample(&[("outcome", "failure")], count(action, false))?;
        }
        let mut refusals =
            page.counter("sguard_refusals_total", "Refused jobs and job changes.")?;
        for (action, stage) in REFUSAL_STAGES {
            refusals.sample(&[("stage", stage)], count(action, false))?;
        }
        let mut failing =
            page.gauge("sguard_audit_failing", "Whether an audit step is failing.")?;
        let mut step = |name, fails: bool| failing.sample(&[("step", name)], u32::from(fails));
        step("chain", self.is_chain_failing)?;
        step("forward", self.is_forward_failing || self.is_siem_failing)?;
        is_verify_failing.map_or(Ok(()), |fails| step("verify", fails))
    }
}
