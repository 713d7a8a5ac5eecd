//! A review compares the node's state in Slurm with its faults, drains or resumes the node, and
//! records the result.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use sguard_audit::Event;
use sguard_audit::event::NodeStep;
use sguard_health::fleet::Breaker;
use sguard_health::review::{Update, Urgency};
use sguard_health::{DrainStatus, Fault, Grade};
use sguard_incident::notice::{Kind, Notice};
use sguard_slurm::{Error, Node};

use crate::{Monitor, uptime};

impl Monitor {
    /// Records the new faults that cause no drain: warnings, and every fault in observe mode.
    pub fn announce_warnings(&self) {
        let config = self.config();
        let faults = self.state().health.take_unannounced(&config.health);
        if !faults.is_empty() {
            self.save();
        }
        for fault in faults {
            let (step, words) = match fault.finding.grade() {
                Grade::Warning => (NodeStep::Warning, "has a warning"),
                _ => (NodeStep::Observed, "would be drained"),
            };
            self.announce(self.fault_notice(&fault, Event::Health, step, words).failed());
        }
    }

    /// Brings the node's state in Slurm in line with its faults and its quarantine.
    pub fn review(&self) -> Result<(), Error> {
        let (review, config) =
            (self.update(|health, now, it| health.begin_review(now, it)), self.config());
        let has_room = || Node::all().map(|fleet| !Breaker::of(&fleet, &config.health).is_open());
        let (mut seen, started) = (None, Instant::now());
        let verdict = self.node.update_drain(|state| {
            review.decide(seen.insert(state.clone()), started.elapsed(), has_room)
        });
        let updates =
            self.update(|health, _, _| health.end_review(review, verdict.as_ref().ok().cloned()));
        for update in updates {
            self.announce(self.notice(update, verdict.as_ref().err()));
        }
        verdict?;
        seen.map_or(Ok(()), |state| crate::quarantine::follow(self, &state))
    }

    fn fault_notice(&self, fault: &Fault, kind: Kind, step: NodeStep, words: &str) -> Notice {
        let message = format!("{} {words}: {}", self.node, fault.text());
        let mut notice = Notice::new(kind, step, self.node.name(), message);
        notice.details.signal = Some(fault.finding.signal.name().into());
        notice.details.since = Some(fault.since);
        notice.details.milliseconds = Some(uptime().saturating_sub(fault.first_seen));
        notice
    }

    fn notice(&self, update: Update, error: Option<&Error>) -> Notice {
        let fault = match update {
            Update::Fault(fault) => fault,
            Update::Cleared { entries, is_back } => {
                let (kind, step, words): (Kind, _, _) = match is_back {
                    true => (Event::Resume, NodeStep::Return, "is back in service"),
                    false => (Event::Health, NodeStep::Cleared, "stays drained"),
                };
                let message =
                    format!("{} {words}; this has cleared: {}", self.node, entries.join("; "));
                return Notice::new(kind, step, self.node.name(), message);
            }
        };
        match (fault.drain_status, error) {
            (_, Some(error)) => {
                let words = format!("could not be drained ({error})");
                self.fault_notice(&fault, Event::Drain, NodeStep::DrainFailed, &words).failed()
            }
            (DrainStatus::Blocked, _) => {
                let words = "stays in service, as the fleet breaker is open";
                self.fault_notice(&fault, Event::Health, NodeStep::Blocked, words).failed()
            }
            (DrainStatus::Hidden, _) => {
                self.fault_notice(&fault, Event::Drain, NodeStep::Drain, "was drained already")
            }
            _ => self.fault_notice(&fault, Event::Drain, NodeStep::Drain, "drained"),
        }
    }
}

/// Decides when the daemon reviews: at once for a fatal fault, and otherwise as seldom as possible,
/// to spare slurmctld.
pub struct Schedule {
    /// `None` until the first review, which finds what an earlier boot left in the drain reason.
    reviewed_at: Option<u64>,
    /// Since when there has been a fault that Slurm does not know of.
    unreported_since: Option<u64>,
    /// A random number from 0 to 1, so that the nodes do not all ask at the same moment.
    jitter: f64,
}

impl Schedule {
    pub fn at_start() -> Self {
        let jitter = RandomState::new().hash_one(()) as f64 / u64::MAX as f64;
        Self { reviewed_at: None, unreported_since: None, jitter }
    }

    pub fn after_review() -> Self {
        Self { reviewed_at: Some(uptime()), ..Self::at_start() }
    }

    /// The time until the next review. Zero if one is due.
    pub fn time_left(&mut self, monitor: &Monitor) -> Duration {
        let config = monitor.config();
        let least = match self.reviewed_at {
            None => Urgency::Passing,
            Some(_) if sguard_incident::quarantine::is_on() => Urgency::Recheck,
            Some(_) => Urgency::Routine,
        };
        let urgency = monitor.state().health.urgency(&config.health).min(least);
        self.unreported_since =
            urgency.is_new().then(|| self.unreported_since.unwrap_or_else(uptime));
        let start = self.unreported_since.or(self.reviewed_at).unwrap_or_default();
        let due_at = start + urgency.delay(config.nodes, self.jitter, &config.health);
        Duration::from_millis(due_at.saturating_sub(uptime()))
    }
}
