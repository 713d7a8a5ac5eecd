//! Brings a node's state in Slurm in line with its faults.
//!
//! [`NodeHealth::begin_review`] copies the faults, [`Review::decide`] says what to change once Slurm
//! has given the node's state, and [`NodeHealth::end_review`] notes the result. slurmctld can be
//! slow, so faults can come and go between these steps.

use std::time::Duration;

use sguard_policy::{HealthSettings, Signal};
use sguard_types::Mode;
use sguard_types::drain::{Change, NodeState, Reason};

use crate::fault::{Hold, MAY_PASS};
use crate::fleet::NodeStatus;
use crate::{DrainStatus, Fault, Grade, NodeHealth, Now};

/// slurmctld counts as busy if it takes longer than this to give one node's state.
const BUSY_AFTER: Duration = Duration::from_millis(250);

pub struct Review {
    faults: Vec<Fault>,
    /// The node has been watched for long enough to say that a fault is gone.
    may_return: bool,
    may_put_off: bool,
    is_observed: bool,
    /// The names of the faults that the node has had since its boot.
    known: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    /// The new status of each fault of the review. `None` drops the fault.
    status: Vec<Option<DrainStatus>>,
    /// The faults that the change adds to the reason.
    added: Vec<String>,
    /// The entries that the change removes from the reason.
    cleared: Vec<String>,
    is_back: bool,
    owes_return: bool,
    is_put_off: bool,
    /// The node was drained only for temporary faults, so the controller may be about to resume it.
    needs_second_look: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Update {
    /// A fault has a new [`DrainStatus`].
    Fault(Fault),
    /// These entries have left the drain reason.
    Cleared { entries: Vec<String>, is_back: bool },
}

/// How soon the next review has to ask slurmctld.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    Fatal,
    /// A cooling failure can hit all nodes within seconds, so each node waits a random time.
    Passing,
    /// An event has recurred, and an admin may have resumed the node. Events can recur for hours.
    Renewed,
    /// slurmctld was busy, and checking `max_drained_percent` means listing all nodes.
    PutOff,
    /// To see whether an admin has resumed the node, or slurmctld is back.
    Recheck,
    /// To check `max_drained_percent` again.
    Backoff,
    Routine,
}

impl Urgency {
    pub fn is_new(self) -> bool {
        self <= Self::Passing
    }

    /// Milliseconds from the last review, or from now if it `is_new`. `chance` is random, from 0 to 1.
    pub fn delay(self, nodes: usize, chance: f64, settings: &HealthSettings) -> u64 {
        let (nodes, poll) = (nodes as f64, 1e3 * f64::from(settings.poll_seconds.min(5)));
        (match self {
            Self::Fatal => 0.0,
            Self::Passing => chance * nodes.min(3000.0),
            Self::Renewed => 2000.0,
            // Each of the nodes may fetch the list of all, at some microseconds an entry.
            Self::PutOff => chance * 0.008 * nodes * nodes,
            Self::Recheck => poll.max((10.0 * nodes).min(60e3) * (0.5 + chance)),
            Self::Backoff => poll.max(200.0 * nodes * (0.5 + chance)),
            // sinfo sends two requests.
            Self::Routine => 600e3 + 60e3 * chance,
        }) as u64
    }
}

impl NodeHealth {
    pub fn urgency(&self, settings: &HealthSettings) -> Urgency {
        let of_fault = |fault: &Fault| match (fault.finding.grade(), fault.drain_status) {
            (Grade::Fatal, DrainStatus::NotYet) => Urgency::Fatal,
            (Grade::Fatal, DrainStatus::Shown) if fault.is_renewed => Urgency::Renewed,
            (_, DrainStatus::NotYet) if self.is_put_off => Urgency::PutOff,
            (_, DrainStatus::NotYet) => Urgency::Passing,
            (Grade::Passing, DrainStatus::Blocked | DrainStatus::Failed) => Urgency::Backoff,
            _ => Urgency::Recheck,
        };
        let draining = self.faults().filter(|fault| fault.drains(settings));
        let is_outdated =
            |it: &Fault| it.drain_status != DrainStatus::NotYet && !it.drains(settings);
        let owed = (self.owes_return || self.faults().any(is_outdated)).then_some(Urgency::Recheck);
        draining.map(of_fault).chain(owed).min().unwrap_or(Urgency::Routine)
    }

    pub fn begin_review(&mut self, now: Now, settings: &HealthSettings) -> Review {
        let mut faults = Vec::new();
        for fault in self.faults.values_mut().filter(|fault| fault.is_raised) {
            if fault.drains(settings) {
                faults.push(fault.clone());
            } else {
                // It may have drained under an earlier policy.
                fault.drain_status = DrainStatus::NotYet;
            }
            fault.is_renewed = false;
        }
        faults.sort_by_key(|fault| fault.first_seen);
        let is_in_doubt = self.suspects().any(|fault| fault.finding.grade() != Grade::Warning);
        let has_watched =
            now.is_past(self.began, settings.clear_seconds) && self.unanswered.is_empty();
        self.owes_return = false;
        let is_new = faults.iter().any(|fault| fault.drain_status == DrainStatus::NotYet);
        let may_put_off = !std::mem::take(&mut self.is_put_off) && is_new;
        Review {
            faults,
            may_put_off,
            is_observed: settings.mode == Mode::Observe,
            known: self.faults.keys().chain(self.returns.keys()).cloned().collect(),
            may_return: has_watched && !is_in_doubt && !self.are_gpus_released,
        }
    }

    /// `verdict` is `None` if slurmctld did not answer, or did not make the change.
    pub fn end_review(&mut self, review: Review, verdict: Option<Verdict>) -> Vec<Update> {
        let mut updates = Vec::new();
        for (at, before) in review.faults.iter().enumerate() {
            let name = &before.finding.name;
            let Some(fault) = self.faults.get_mut(name) else {
                // The fault cleared meanwhile, and may just have been put into the drain reason.
                self.owes_return = true;
                continue;
            };
            let was_due = before.drain_status == DrainStatus::NotYet || before.is_renewed;
            let status = match verdict.as_ref().map(|verdict| verdict.status[at]) {
                Some(Some(status)) => status,
                Some(None) if fault.is_renewed || fault.is_live() => DrainStatus::NotYet,
                Some(None) => {
                    self.faults.remove(name);
                    continue;
                }
                None if was_due => DrainStatus::Failed,
                None => before.drain_status,
            };
            let is_added = verdict.as_ref().is_some_and(|verdict| verdict.added.contains(name));
            let is_news = status != fault.drain_status
                && !matches!(status, DrainStatus::NotYet | DrainStatus::Shown);
            if is_added && before.is_followed_up {
                // The node was back in service, and has other jobs.
                fault.is_followed_up = false;
                fault.first_seen = before.renewed_at.max(before.looked_at);
            }
            let is_at_risk = verdict.as_ref().is_some_and(|verdict| verdict.needs_second_look);
            fault.is_renewed |= is_added && is_at_risk && fault.finding.grade() == Grade::Fatal;
            fault.drain_status = status;
            updates.extend((is_added || is_news).then(|| Update::Fault(fault.clone())));
        }
        self.owes_return |= verdict.as_ref().map_or(review.faults.is_empty(), |it| it.owes_return);
        if let Some(Verdict { cleared: entries, is_back, is_put_off, .. }) = verdict {
            self.is_put_off = is_put_off;
            updates.extend((!entries.is_empty()).then_some(Update::Cleared { entries, is_back }));
        }
        updates
    }
}

impl Review {
    /// `took` is how long slurmctld needed to give `state`.
    /// `has_room` checks `max_drained_percent`, and is called only if its answer matters.
    pub fn decide<E>(
        &self,
        state: &NodeState,
        took: Duration,
        has_room: impl FnOnce() -> Result<bool, E>,
    ) -> Result<(Change, Verdict), E> {
        let (before, is_out) = (state.parsed(), state.is_out());
        let is_dropped = |fault: &Fault| !is_out && fault.ends_with_resume();
        let wanted = || self.faults.iter().filter(|fault| !is_dropped(fault));
        let verdict = |status: &dyn Fn(&Fault) -> DrainStatus| Verdict {
            status: self.faults.iter().map(|it| (!is_dropped(it)).then(|| status(it))).collect(),
            ..Verdict::default()
        };
        // Slurm lifts the drain by itself after a reboot, so no admin need have seen the reason.
        let shown = if state.is("reboot") { DrainStatus::Hidden } else { DrainStatus::Shown };

        if self.is_observed {
            return Ok(Default::default());
        }
        if state.is_out_by_others() {
            // An admin who has replaced sguard's reason has read that reason.
            let is_known = |it: &Fault| {
                it.drain_status == DrainStatus::Shown || before.names(&it.finding.name)
            };
            let status = |it: &Fault| if is_known(it) { shown } else { DrainStatus::Hidden };
            return Ok((Change::None, verdict(&status)));
        }
        if !is_out {
            if wanted().next().is_none() {
                return Ok((Change::None, verdict(&|_| DrainStatus::NotYet)));
            }
            let needs_room = wanted().all(|fault| fault.finding.grade() == Grade::Passing);
            if needs_room && state.is("down") {
                // Slurm may bring a down node back by itself, which a drain would prevent.
                return Ok((Change::None, verdict(&|_| DrainStatus::Hidden)));
            }
            if needs_room && self.may_put_off && took > BUSY_AFTER {
                let verdict = Verdict { is_put_off: true, ..verdict(&|_| DrainStatus::NotYet) };
                return Ok((Change::None, verdict));
            }
            if needs_room && !has_room()? {
                return Ok((Change::None, verdict(&|_| DrainStatus::Blocked)));
            }
        }

        let (mut reason, mut verdict) = (before.clone(), verdict(&|_| shown));
        for fault in wanted() {
            let name = &fault.finding.name;
            match reason.entries.iter_mut().find(|entry| Reason::is_about(entry, name)) {
                Some(entry) if entry.ends_with(MAY_PASS) && fault.tag() != MAY_PASS => {
                    *entry = fault.entry();
                }
                Some(_) if is_out => {}
                Some(_) => verdict.added.push(name.clone()),
                None => {
                    reason.add(fault.entry());
                    verdict.added.push(name.clone());
                }
            }
        }
        let is_wanted = |entry: &str| wanted().any(|it| Reason::is_about(entry, &it.finding.name));
        let is_over = |entry: &String| entry.ends_with(MAY_PASS) && !is_wanted(entry);
        for entry in reason.entries.iter_mut().filter(|entry| self.may_return && is_over(entry)) {
            let is_known = self.known.iter().any(|name| Reason::is_about(entry, name));
            let mut counts = Signal::all().filter_map(|it| it.traits().counted_since_boot);
            if !is_known && counts.any(|text| entry.contains(text)) {
                *entry = entry.replace(MAY_PASS, Hold::Unverified.into());
            }
        }
        verdict.needs_second_look =
            matches!(NodeStatus::of(state), NodeStatus::Passing | NodeStatus::Held);
        if self.may_return && is_out && !["down", "fail", "reboot"].iter().any(|it| state.is(it)) {
            (verdict.cleared, reason.entries) = reason.entries.into_iter().partition(is_over);
            verdict.is_back = reason.entries.is_empty();
        } else {
            verdict.owes_return = reason.entries.iter().any(is_over);
        }
        Ok((if is_out && reason == before { Change::None } else { reason.into_change() }, verdict))
    }
}
