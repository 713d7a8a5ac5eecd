//! The steps that begin and end a quarantine, and how a node follows its drain reason through them.
//!
//! An entry in the node's drain reason holds the [`Stage`]. Once a node has secured itself, it drains
//! again if an admin resumes it without ending the quarantine.

use sguard_audit::Event;
use sguard_audit::event::NodeStep;
use sguard_incident::notice::Notice;
use sguard_incident::quarantine as local;
use sguard_slurm::{Error, Node, QueueEntry};
use sguard_types::drain::{Change, NodeState, QUARANTINED, Reason};

use crate::Monitor;

const SUSPENDED: &str = "suspended: an admin has quarantined one of its nodes";

/// How far a quarantine has got, with the text that says so in the drain reason.
#[derive(Clone, Copy, PartialEq, strum::EnumString, strum::IntoStaticStr)]
pub enum Stage {
    /// An admin has asked for it, and the node has not acted yet.
    #[strum(serialize = "")]
    Asked,
    #[strum(serialize = ": cut off, evidence kept")]
    Secured,
    /// An admin has ended it, and the node has not acted yet.
    #[strum(serialize = ": being released")]
    Lifting,
}

impl Stage {
    pub fn of(state: &NodeState) -> Option<Self> {
        let entries = state.parsed().entries;
        let detail = entries.iter().find_map(|entry| entry.strip_prefix(QUARANTINED))?;
        Some(detail.parse().unwrap_or(Self::Asked))
    }
}

pub fn step(node: &Node, step: NodeStep, message: String) -> Notice {
    Notice::new(Event::Quarantine, step, node.name(), message)
}

/// Writes the stage into the drain reason, after an admin's text and before sguard's other entries.
/// `None` removes it.
pub fn set(node: &Node, stage: Option<Stage>) -> Result<(), Error> {
    node.update_drain(|state| {
        if Stage::of(state) == stage && (state.is_out() || stage.is_none()) {
            return Ok((Change::None, ()));
        }
        let mut reason = state.parsed();
        reason.entries.retain(|entry| !Reason::is_about(entry, QUARANTINED));
        reason.entries.splice(..0, stage.map(|stage| Reason::entry(QUARANTINED, stage.into())));
        Ok((reason.into_change(), ()))
    })
}

fn jobs_on(node: &Node, state: &str) -> Result<Vec<QueueEntry>, Error> {
    let is_meant =
        |job: &QueueEntry| job.state == state && job.nodes.iter().any(|it| it == node.name());
    Ok(QueueEntry::placed()?.into_iter().filter(is_meant).collect())
}

/// Suspends the node's jobs, which keeps their memory.
pub fn suspend_jobs(node: &Node) -> Result<Vec<Notice>, Error> {
    let suspend = |job: QueueEntry| {
        // Slurm refuses any update of a scrontab job. Such a job is suspended without the note.
        let _ = job.set_note(Some(SUSPENDED));
        (job.id, job.suspend())
    };
    let mut tried = Vec::from_iter(jobs_on(node, "RUNNING")?.into_iter().map(suspend));
    if tried.iter().any(|(_, result)| result.is_err()) {
        // A job that has ended meanwhile is no failure.
        let running = jobs_on(node, "RUNNING")?;
        tried.retain(|(id, result)| result.is_ok() || running.iter().any(|it| it.id == *id));
    }
    let notices = tried.into_iter().map(|(job, result)| {
        let notice = |message| step(node, NodeStep::Suspend, message).for_job(job.get());
        match result {
            Ok(()) => notice(format!("job {job} is suspended")),
            Err(error) => notice(format!("job {job} runs on: {error}")).failed(),
        }
    });
    Ok(notices.collect())
}

pub fn suspended_jobs(node: &Node) -> Result<Vec<QueueEntry>, Error> {
    let jobs = jobs_on(node, "SUSPENDED")?.into_iter();
    Ok(jobs.filter(|job| job.admin_comment.note() == Some(SUSPENDED)).collect())
}

/// Resumes the jobs that have no other quarantined node, and removes the entry from the reason.
pub fn finish_lifting(node: &Node) -> Result<(), Error> {
    let fleet = Node::all()?;
    let holds =
        |other: &String| other != node.name() && fleet.get(other).and_then(Stage::of).is_some();
    for job in suspended_jobs(node)?.iter().filter(|job| !job.nodes.iter().any(holds)) {
        // `sguard quarantine` and the daemon can both try to resume the job.
        let is_over = || QueueEntry::of(job.id).is_ok_and(|it| it.state != "SUSPENDED");
        job.resume().or_else(|error| if is_over() { Ok(()) } else { Err(error) })?;
        job.set_note(None)?;
    }
    set(node, None)
}

/// Marks this node, cuts its users off and copies the evidence. Each step runs even if another fails.
pub fn secure(node: &Node) -> Notice {
    let (marked, cut_off, evidence) =
        (local::mark(), local::keep_cut_off(), local::gather_evidence());
    let kept = evidence.as_ref().ok().cloned();
    let notice = |message| step(node, NodeStep::Secured, message);
    let mut notice = match marked.and(cut_off).and(evidence) {
        Ok(evidence) => notice(format!(
            "{node} has cut its users off and wipes nothing; the evidence is in {}",
            evidence.dir.display()
        )),
        Err(error) => notice(format!("{node} is not fully secured: {error}")).failed(),
    };
    notice.details.evidence = Some(kept);
    notice
}

pub fn lift(node: &Node) -> Notice {
    let notice = |words: &str| step(node, NodeStep::Lifted, format!("{node} {words}"));
    match local::lift() {
        Ok(()) => notice("has lifted its quarantine"),
        Err(error) => notice(&format!("has not fully lifted its quarantine: {error}")).failed(),
    }
}

/// Secures this node or lifts its quarantine, as the stage in its drain reason asks.
pub fn follow(monitor: &Monitor, state: &NodeState) -> Result<(), Error> {
    let node = &monitor.node;
    match (Stage::of(state), local::is_on()) {
        (None, false) => Ok(()),
        (Some(Stage::Lifting), is_on) => {
            if is_on {
                monitor.announce(lift(node));
            }
            finish_lifting(node)
        }
        // `sguard quarantine --release` is running on this node, and has not finished.
        (Some(Stage::Secured), false) => Ok(()),
        (Some(Stage::Asked), false) => {
            monitor.announce(secure(node));
            set(node, Some(if local::is_on() { Stage::Secured } else { Stage::Asked }))
        }
        (Some(Stage::Secured), true) if state.is_out() => Ok(()),
        (_, true) => set(node, Some(Stage::Secured)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_stage_has_its_text_in_the_drain_reason() {
        for (stage, entry) in [
            (Stage::Asked, "quarantined"),
            (Stage::Secured, "quarantined: cut off, evidence kept"),
            (Stage::Lifting, "quarantined: being released"),
        ] {
            assert_eq!(Reason::entry(QUARANTINED, stage.into()), entry);
            let reason = format!("sguard: {entry}");
            let state = NodeState { flags: "idle+drain".into(), reason, ..Default::default() };
            assert!(Stage::of(&state) == Some(stage), "{entry}");
        }
    }
}
