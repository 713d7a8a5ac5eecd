//! A review drains or resumes the node in Slurm as its faults require, and records the result.

use std::time::Instant;

use sguard_audit::Event;
use sguard_audit::event::NodeStep;
use sguard_health::fleet::Breaker;
use sguard_health::review::Update;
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
        self.state().reviewed.clone_from(&seen);
        seen.map_or(Ok(()), |state| crate::quarantine::follow(self, &state))
    }

    fn fault_notice(&self, fault: &Fault, kind: Kind, step: NodeStep, words: &str) -> Notice {
        let message =
            format!("{} {words}: {}{}", self.node, fault.finding.name, fault.finding.detail);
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
        let drain = |step, words: &str| self.fault_notice(&fault, Event::Drain, step, words);
        match (fault.drain_status, error) {
            (_, Some(error)) => {
                drain(NodeStep::DrainFailed, &format!("could not be drained ({error})")).failed()
            }
            (DrainStatus::Blocked, _) => {
                let words = "stays in service, as the fleet breaker is open";
                self.fault_notice(&fault, Event::Health, NodeStep::Blocked, words).failed()
            }
            (DrainStatus::Hidden, _) => drain(NodeStep::Drain, "was drained already"),
            _ => drain(NodeStep::Drain, "drained"),
        }
    }
}
