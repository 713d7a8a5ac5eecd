//! Tells Slurm of the node's faults, and puts what came of it on record.

use std::time::Instant;

use sguard_audit::Action;
use sguard_health::fleet::Breaker;
use sguard_health::review::Update;
use sguard_health::{DrainStatus, Fault, Grade};
use sguard_incident::notice::Notice;
use sguard_slurm::{Error, Node};

use crate::Watch;

impl Watch {
    /// Records the faults that drain nothing.
    pub fn announce_warnings(&self) {
        let site = self.site();
        let faults = self.state().ledger.take_unannounced(&site.health);
        if !faults.is_empty() {
            self.publish();
        }
        for fault in faults {
            let (event, words) = match fault.finding.grade() {
                Grade::Warning => ("warning", "has a warning"),
                _ => ("observed", "would be drained"),
            };
            self.announce(self.about(&fault, Action::Health, event, words).failed());
        }
    }

    /// Brings the node's state in Slurm in line with its faults and its quarantine.
    pub fn review(&self) -> Result<(), Error> {
        let (review, site) =
            (self.update(|ledger, now, it| ledger.begin_review(now, it)), self.site());
        let has_room = || Node::all().map(|fleet| !Breaker::of(&fleet, &site.health).is_open());
        let (mut seen, started) = (None, Instant::now());
        let verdict = self
            .node
            .amend(|state| review.decide(seen.insert(state.clone()), started.elapsed(), has_room));
        let news =
            self.update(|ledger, _, _| ledger.end_review(review, verdict.as_ref().ok().cloned()));
        for news in news {
            self.announce(self.notice(news, verdict.as_ref().err()));
        }
        verdict?;
        seen.map_or(Ok(()), |state| crate::quarantine::follow(self, &state))
    }

    fn about(&self, fault: &Fault, action: Action, event: &'static str, words: &str) -> Notice {
        let message = format!("{} {words}: {}", self.node, fault.text());
        let signal = fault.finding.signal.name();
        let mut details = serde_json::json!({ "since": fault.since });
        details["milliseconds"] = crate::uptime().saturating_sub(fault.first_seen).into();
        Notice { signal, details, ..Notice::new(action, event, self.node.name(), message) }
    }

    fn notice(&self, news: Update, error: Option<&Error>) -> Notice {
        let fault = match news {
            Update::Fault(fault) => fault,
            Update::Cleared { entries, is_back } => {
                let (action, event, words) = match is_back {
                    true => (Action::Resume, "return", "is back in service"),
                    false => (Action::Health, "cleared", "stays drained"),
                };
                let message =
                    format!("{} {words}; this has cleared: {}", self.node, entries.join("; "));
                return Notice::new(action, event, self.node.name(), message);
            }
        };
        match (fault.drain_status, error) {
            (_, Some(error)) => {
                let words = format!("could not be drained ({error})");
                self.about(&fault, Action::Drain, "drain-failed", &words).failed()
            }
            (DrainStatus::Blocked, _) => {
                let words = "stays in service, as the fleet breaker is open";
                self.about(&fault, Action::Health, "blocked", words).failed()
            }
            (DrainStatus::Hidden, _) => {
                self.about(&fault, Action::Drain, "drain", "was drained already")
            }
            _ => self.about(&fault, Action::Drain, "drain", "drained"),
        }
    }
}
