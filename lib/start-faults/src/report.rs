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
    let comment = Comment::new(state.comment.as_str());
    comment.note().is_some()
        || !comment.all(UNFIT).is_empty()
        || state.parsed().entries.iter().any(|entry| entry.ends_with(UNTIL_REPAIRED))
}

/// Brings the node's Comment and drain in line with the stored start faults.
pub fn report(node: &Node, policy: Option<&Policy>) -> Result<Reported, Error> {
    node.update(|state, comment| {
        // After Slurm's answer, which can take a while. A failure only costs the next probe a fact.
        let faults = file::update(|it| it.partitions.clone_from(&state.partitions));
        let faults = faults.unwrap_or_else(|_| file::read());
        let is_dirty = |entry: &str| {
            let names = |job| entry.starts_with(&format!("{WIPE_FAILED} {job}:"));
            job_record::list().map_or(true, |all| all.iter().any(|it| names(it.run.job)))
        };
        let drains = leaves_no_job(&faults, policy, node.name());
        Ok(decide(node.name(), &faults, drains, is_dirty, state, comment))
    })
}

fn leaves_no_job(faults: &StartFaults, policy: Option<&Policy>, node: &str) -> bool {
    let scopes = faults.scopes();
    let is_each_class_unfit = |policy: &Policy| {
        let classes = classes_on(policy, node, &faults.partitions);
        // A job that is only observed can go to any partition that no enforced class has.
        let is_kept = |partition| {
            classes
                .iter()
                .any(|(_, it)| it.mode == Mode::Enforce && it.partitions.contains(partition))
        };
        policy.health.mode == Mode::Enforce
            && faults.partitions.iter().all(is_kept)
            && classes.iter().all(|&(name, _)| scopes.contains(&Scope::Class(name.clone())))
    };
    scopes.contains(&Scope::All) || !scopes.is_empty() && policy.is_some_and(is_each_class_unfit)
}

/// `is_dirty` tells whether the wipe that a drain entry is about is still outstanding.
fn decide(
    node: &str,
    faults: &StartFaults,
    drains: bool,
    is_dirty: impl Fn(&str) -> bool,
    state: &NodeState,
    comment: &mut Comment,
) -> (Change, Reported) {
    let (note, old_note) = (note_of(faults), comment.note().map(String::from));
    let scopes = faults.scopes();
    if BTreeSet::from_iter(comment.all(UNFIT)) != scopes {
        comment.set(UNFIT, &scopes);
    }
    if note.is_some() || old_note.is_some() {
        comment.set_note(note.as_deref());
    }

    let (before, wanted) =
        (state.parsed(), faults.all().filter(|it| drains && !it.scopes.is_empty()));
    let mut reason = before.clone();
    // An admin's drain stays as it is, and Slurm may bring a node that is down back by itself.
    if !state.is_out_by_others() && !["down", "fail", "reboot"].iter().any(|it| state.is(it)) {
        reason.entries.retain(|entry| {
            let is_wanted = || wanted.clone().any(|it| entry.starts_with(&format!("{}:", it.name)));
            let is_wipe = entry.starts_with(WIPE_FAILED);
            !entry.ends_with(UNTIL_REPAIRED) || is_wanted() || is_wipe && is_dirty(entry)
        });
        for fault in wanted.filter(|it| !before.names(&format!("{}:", it.name))) {
            reason.add(fault.entry() + UNTIL_REPAIRED);
        }
    }

    let notice = |kind: Kind, step, words: String| {
        let mut notice = Notice::new(kind, step, node, format!("{node} {words}"));
        notice.details.signal = Some(SIGNAL.into());
        notice
    };
    let without = |own: &Reason, other: &Reason| {
        let entries = own.entries.iter().filter(|entry| !other.entries.contains(entry));
        Some(listed(entries.map(|it| it.trim_end_matches(UNTIL_REPAIRED))))
            .filter(|it| !it.is_empty())
    };
    let (added, removed) = (without(&reason, &before), without(&before, &reason));
    let is_out = if reason == before { state.is_out() } else { !reason.entries.is_empty() };
    let new_note = comment.note().map(String::from);
    let notice = match (added, removed, new_note.clone()) {
        (Some(added), ..) => {
            Some(notice(Event::Drain, NodeStep::Drain, format!("drained: {added}")))
        }
        (_, Some(gone), _) if !is_out => {
            let words = format!("is back in service; this has cleared: {gone}");
            Some(notice(Event::Resume, NodeStep::Return, words))
        }
        _ if new_note == old_note => None,
        (.., Some(note)) => Some(notice(Event::Health, NodeStep::Warning, note).failed()),
        (.., None) => {
            Some(notice(Event::Health, NodeStep::Cleared, "has no start fault left".into()))
        }
    };
    let is_shown = new_note.is_some()
        || !scopes.is_empty()
        || reason.entries.iter().any(|entry| entry.ends_with(UNTIL_REPAIRED));
    let change = if reason == before { Change::None } else { reason.into_change() };
    (change, Reported { notices: notice.into_iter().collect(), is_out, is_shown })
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
        let (mut comment, is_dirty) =
            (Comment::new(comment), |entry: &str| entry.contains("job 7:"));
        let reason = match decide("n1", &faults, has_fault, is_dirty, &state, &mut comment).0 {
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
