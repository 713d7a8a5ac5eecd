//! Tells Slurm of the node's start faults. The node's Comment names the jobs that it cannot start,
//! and the controller keeps those away. If that leaves the node no job at all, it is also drained.

use std::collections::BTreeSet;

use sguard_audit::Event;
use sguard_audit::event::NodeStep;
use sguard_incident::notice::{Kind, Notice};
use sguard_policy::Policy;
use sguard_slurm::comment::UNFIT;
use sguard_slurm::{Comment, Error, Node};
use sguard_state::job_record;
use sguard_types::drain::{Change, NodeState, Reason, UNTIL_REPAIRED, WIPE_FAILED};
use sguard_types::text::listed;
use sguard_types::{Mode, Scope};

use crate::probe::classes_on;
use crate::{SIGNAL, StartFault, StartFaults, file, jobs_in};

pub struct Reported {
    /// What has changed, for the audit log and the site's hook.
    pub notices: Vec<Notice>,
    /// Slurm gives the node no job.
    pub is_out: bool,
    /// Slurm shows something that a later report has to remove.
    pub is_shown: bool,
}

/// Whether the node's state in Slurm has anything that [`report`] has put there.
pub fn is_shown(state: &NodeState) -> bool {
    shows_fault(&Comment::new(state.comment.as_str()), &state.parsed())
}

fn shows_fault(comment: &Comment, reason: &Reason) -> bool {
    comment.note().is_some()
        || !comment.all(UNFIT).is_empty()
        || reason.entries.iter().any(|entry| entry.ends_with(UNTIL_REPAIRED))
}

/// Brings the node's Comment and drain in line with the stored start faults.
pub fn report(node: &Node, policy: Option<&Policy>) -> Result<Reported, Error> {
    node.update(|state, comment| {
        // After Slurm's answer, which can take a while. A failure only costs the next probe a fact.
        let faults = file::update(|it| it.partitions.clone_from(&state.partitions));
        let faults = faults.unwrap_or_else(|_| file::read());
        let is_wiped = |entry: &str| {
            let names = |job| entry.starts_with(&format!("{WIPE_FAILED} {job}:"));
            faults.wiped_jobs.iter().copied().any(names)
                && job_record::list().is_ok_and(|all| !all.iter().any(|it| names(it.run.job)))
        };
        let drains = leaves_no_job(&faults, policy, node.name());
        Ok(decide(node.name(), &faults, drains, is_wiped, state, comment))
    })
}

fn leaves_no_job(faults: &StartFaults, policy: Option<&Policy>, node: &str) -> bool {
    let scopes = faults.scopes();
    let is_each_class_unfit = |policy: &Policy| {
        let classes = classes_on(policy, node, &faults.partitions);
        // A job that is only observed can go to any partition that no enforced class has.
        let is_kept = |partition: &String| {
            classes.iter().any(|(_, it)| it.mode == Mode::Enforce && it.has_partition(partition))
        };
        policy.health.mode == Mode::Enforce
            && faults.partitions.iter().all(is_kept)
            && classes.iter().all(|&(name, _)| scopes.contains(&Scope::Class(name.clone())))
    };
    scopes.contains(&Scope::All) || !scopes.is_empty() && policy.is_some_and(is_each_class_unfit)
}

/// `is_wiped` tells whether the failed wipe that a drain entry is about has since succeeded.
fn decide(
    node: &str,
    faults: &StartFaults,
    drains: bool,
    is_wiped: impl Fn(&str) -> bool,
    state: &NodeState,
    comment: &mut Comment,
) -> (Change, Reported) {
    let old_note = comment.note().map(String::from);
    update_comment(comment, faults);
    let draining = Vec::from_iter(faults.all().filter(|it| drains && !it.scopes.is_empty()));
    let (before, reason) = (state.parsed(), new_reason(state, &draining, is_wiped));

    let is_out = if reason == before { state.is_out() } else { !reason.entries.is_empty() };
    let notice = |kind: Kind, step, words: &str| {
        let mut notice = Notice::new(kind, step, node, format!("{node} {words}"));
        notice.details.signal = Some(SIGNAL.into());
        notice
    };
    let notice = if let Some(added) = entries_only_in(&reason, &before) {
        Some(notice(Event::Drain, NodeStep::Drain, &format!("drained: {added}")))
    } else if let Some(gone) = entries_only_in(&before, &reason).filter(|_| !is_out) {
        let words = format!("is back in service; this has cleared: {gone}");
        Some(notice(Event::Resume, NodeStep::Return, &words))
    } else if comment.note() == old_note.as_deref() {
        None
    } else if let Some(note) = comment.note() {
        Some(notice(Event::Health, NodeStep::Warning, note).failed())
    } else {
        Some(notice(Event::Health, NodeStep::Cleared, "has no start fault left"))
    };
    let (notices, is_shown) = (Vec::from_iter(notice), shows_fault(comment, &reason));
    let change = if reason == before { Change::None } else { reason.into_change() };
    (change, Reported { notices, is_out, is_shown })
}

/// Leaves a comment that needs no change exactly as it is.
fn update_comment(comment: &mut Comment, faults: &StartFaults) {
    let (note, scopes) = (note_of(faults), faults.scopes());
    if BTreeSet::from_iter(comment.all(UNFIT)) != scopes {
        comment.set(UNFIT, &scopes);
    }
    if note.is_some() || comment.note().is_some() {
        comment.set_note(note.as_deref());
    }
}

/// The drain reason, with one entry for each of the `draining` faults and none for a repaired one.
fn new_reason(
    state: &NodeState,
    draining: &[&StartFault],
    is_wiped: impl Fn(&str) -> bool,
) -> Reason {
    let mut reason = state.parsed();
    // An admin's drain stays as it is, and Slurm may bring a node that is down back by itself.
    if state.is_out_by_others() || ["down", "fail", "reboot"].iter().any(|it| state.is(it)) {
        return reason;
    }
    let lead = |fault: &StartFault| format!("{}:", fault.name);
    let is_repaired = |entry: &str| match entry.starts_with(WIPE_FAILED) {
        true => is_wiped(entry),
        false => !draining.iter().any(|fault| entry.starts_with(&lead(fault))),
    };
    reason.entries.retain(|entry| !(entry.ends_with(UNTIL_REPAIRED) && is_repaired(entry)));
    for fault in draining {
        if !reason.names(&lead(fault)) {
            reason.add(fault.entry() + UNTIL_REPAIRED);
        }
    }
    reason
}

fn entries_only_in(own: &Reason, other: &Reason) -> Option<String> {
    let entries = own.entries.iter().filter(|entry| !other.entries.contains(entry));
    Some(listed(entries.map(|it| it.trim_end_matches(UNTIL_REPAIRED)))).filter(|it| !it.is_empty())
}

/// It follows the node's name in a sentence.
fn note_of(faults: &StartFaults) -> Option<String> {
    let (idle, stopping): (Vec<_>, Vec<_>) = faults.all().partition(|it| it.scopes.is_empty());
    let entries =
        |faults: &[&StartFault]| Vec::from_iter(faults.iter().map(|it| it.entry())).join("; ");
    let scopes = stopping.iter().flat_map(|it| it.scopes.clone()).collect();
    match (stopping.is_empty(), idle.is_empty()) {
        (false, _) => {
            Some(format!("takes no {}: {}", jobs_in(&scopes), entries(&[stopping, idle].concat())))
        }
        (true, false) => Some(format!("has a fault that stops no job here: {}", entries(&idle))),
        (true, true) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OURS: &str = "sguard: scratch: full [until repaired]";

    /// Gives the new reason, or `None` if nothing changes, and the new comment.
    fn after(
        has_fault: bool,
        flags: &str,
        reason: &str,
        comment: &str,
    ) -> (Option<String>, String) {
        let mut faults = StartFaults::default();
        let found = has_fault.then(|| StartFault::new("scratch", "full", [Scope::All]));
        faults.set_probed(found.into_iter().collect(), 0);
        let state = NodeState { flags: flags.into(), reason: reason.into(), ..Default::default() };
        let (mut comment, is_wiped) =
            (Comment::new(comment), |entry: &str| entry.contains("job 8:"));
        let reason = match decide("n1", &faults, has_fault, is_wiped, &state, &mut comment).0 {
            Change::None => None,
            Change::Undrain => Some("none".into()),
            Change::Drain(reason) => Some(reason.to_string()),
        };
        (reason, comment.as_str().into())
    }

    #[test]
    fn a_fault_is_shown_once_and_leaves_nothing_behind() {
        let shown = "[sguard: takes no jobs: scratch: full] rack 7 sguard-unfit=all";
        assert_eq!(after(true, "idle", "none", "rack 7"), (Some(OURS.into()), shown.into()));
        assert_eq!(after(true, "idle+drain", OURS, shown), (None, shown.into()));
        assert_eq!(after(false, "idle+drain", OURS, shown), (Some("none".into()), "rack 7".into()));
    }

    #[test]
    fn a_repair_lifts_no_other_drain() {
        let wipe = |job| format!("sguard: wipe failed for job {job}: disk [until repaired]");
        for (flags, reason, expected) in [
            ("idle+drain", "new fans".into(), None),
            ("idle+drain", format!("new fans; {OURS}"), None),
            ("down+drain", OURS.into(), None),
            ("idle+drain", format!("{OURS}; GPU0 ECC"), Some("sguard: GPU0 ECC")),
            ("idle+drain", "sguard: wipe failed for job 8: GPU".into(), None),
            ("idle+drain", wipe(7), None),
            ("idle+drain", wipe(8), Some("none")),
        ] {
            assert_eq!(after(false, flags, &reason, "").0.as_deref(), expected, "{reason}");
        }
    }
}
