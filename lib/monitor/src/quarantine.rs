//! Begins and ends a quarantine through Slurm, from any host, and makes the node follow.
//!
//! An entry in the node's drain reason holds the [`Stage`]. Once a node has secured itself, it drains
//! again if an admin resumes it without ending the quarantine.

use std::io;

use sguard_audit::Event;
use sguard_audit::event::NodeStep;
use sguard_incident::notice::Notice;
use sguard_incident::quarantine;
use sguard_slurm::{Error, Node, QueueEntry};
use sguard_types::drain::{Change, NodeState, QUARANTINED, Reason};

use crate::Monitor;

pub(crate) const SECURED: &str = ": cut off, evidence kept";
const LIFTING: &str = ": being released";
const SUSPENDED: &str = "suspended: an admin has quarantined one of its nodes";

/// How far a quarantine has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// An admin has asked for it, and the node has not acted yet.
    Asked,
    /// The node has cut its users off and copied the evidence.
    Secured,
    /// An admin has ended it, and the node has not acted yet.
    Lifting,
}

impl Stage {
    pub fn of(state: &NodeState) -> Option<Self> {
        let entries = state.parsed().entries;
        let detail = entries.iter().find_map(|entry| entry.strip_prefix(QUARANTINED))?;
        Some(match detail {
            SECURED => Self::Secured,
            LIFTING => Self::Lifting,
            _ => Self::Asked,
        })
    }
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
        let detail = stage.map(|stage| match stage {
            Stage::Asked => "",
            Stage::Secured => SECURED,
            Stage::Lifting => LIFTING,
        });
        reason.entries.splice(..0, detail.map(|detail| Reason::entry(QUARANTINED, detail)));
        Ok((reason.into_change(), ()))
    })
}

fn jobs_on(node: &Node, state: &str) -> Result<Vec<QueueEntry>, Error> {
    let is_meant =
        |job: &QueueEntry| job.state == state && job.nodes.iter().any(|it| it == node.name());
    Ok(QueueEntry::placed()?.into_iter().filter(is_meant).collect())
}

/// Suspends the node's jobs, which keeps their memory. Returns each job's id, with the error if the
/// job is still running.
pub fn suspend_jobs(node: &Node) -> Result<Vec<(u32, Option<Error>)>, Error> {
    let suspend = |job: QueueEntry| {
        // Slurm refuses any update of a scrontab job. Such a job is suspended without the note.
        let _ = job.set_note(Some(SUSPENDED));
        (job.id.get(), job.suspend().err())
    };
    let mut tried = Vec::from_iter(jobs_on(node, "RUNNING")?.into_iter().map(suspend));
    if tried.iter().any(|(_, error)| error.is_some()) {
        // A job that has ended meanwhile is no failure.
        let running = jobs_on(node, "RUNNING")?;
        tried.retain(|(id, error)| error.is_none() || running.iter().any(|it| it.id.get() == *id));
    }
    Ok(tried)
}

fn is_suspended_by_quarantine(job: &QueueEntry) -> bool {
    job.admin_comment.note() == Some(SUSPENDED)
}

pub fn has_suspended_jobs(node: &Node) -> Result<bool, Error> {
    Ok(jobs_on(node, "SUSPENDED")?.iter().any(is_suspended_by_quarantine))
}

/// Resumes the jobs that have no other quarantined node, and removes the entry from the reason.
pub fn finish_lifting(node: &Node) -> Result<(), Error> {
    let fleet = Node::all()?;
    let holds =
        |other: &String| other != node.name() && fleet.get(other).and_then(Stage::of).is_some();
    for job in jobs_on(node, "SUSPENDED")? {
        if is_suspended_by_quarantine(&job) && !job.nodes.iter().any(holds) {
            // `sguard quarantine` and the daemon can both try to resume the job.
            let is_over = || QueueEntry::of(job.id).is_ok_and(|it| it.state != "SUSPENDED");
            job.resume().or_else(|error| if is_over() { Ok(()) } else { Err(error) })?;
            job.set_note(None)?;
        }
    }
    set(node, None)
}

/// Marks this node, cuts its users off and copies the evidence. Each step runs even if another fails.
pub fn secure(node: &Node) -> Notice {
    let (marked, cut_off, evidence) =
        (quarantine::mark(), quarantine::keep_cut_off(), quarantine::gather_evidence());
    let kept = evidence.as_ref().ok().cloned();
    let notice = |message| Notice::new(Event::Quarantine, NodeStep::Secured, node.name(), message);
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

/// The notice for the result of [`quarantine::lift`].
pub fn lifted(node: &Node, result: &io::Result<()>) -> Notice {
    let notice = |message| Notice::new(Event::Quarantine, NodeStep::Lifted, node.name(), message);
    match result {
        Ok(()) => notice(format!("{node} has lifted its quarantine")),
        Err(error) => {
            notice(format!("{node} has not fully lifted its quarantine: {error}")).failed()
        }
    }
}

/// Secures this node or lifts its quarantine, as the stage in its drain reason asks.
pub(crate) fn follow(monitor: &Monitor, state: &NodeState) -> Result<(), Error> {
    let node = &monitor.node;
    match (Stage::of(state), quarantine::is_on()) {
        (None, false) => Ok(()),
        (Some(Stage::Lifting), is_on) => {
            if is_on {
                monitor.announce(lifted(node, &quarantine::lift()));
            }
            finish_lifting(node)
        }
        // `sguard quarantine --release` is running on this node, and has not finished.
        (Some(Stage::Secured), false) => Ok(()),
        (Some(Stage::Asked), false) => {
            monitor.announce(secure(node));
            set(node, Some(if quarantine::is_on() { Stage::Secured } else { Stage::Asked }))
        }
        (Some(Stage::Secured), true) if state.is_out() => Ok(()),
        (_, true) => set(node, Some(Stage::Secured)),
    }
}
