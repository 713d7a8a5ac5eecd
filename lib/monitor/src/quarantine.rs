//! A quarantine, as any host begins and ends it through Slurm, and as the node follows it.
//!
//! The entry in the node's reason says how far it has got: asked for, secured by the node, or to be
//! lifted by it. A node that has been secured drains again if it is only resumed.

use std::io;

use serde_json::json;
use sguard_audit::Action;
use sguard_incident::notice::Notice;
use sguard_incident::quarantine::{self, Evidence};
use sguard_slurm::{Error, Node, QueueEntry};
use sguard_types::drain::{Change, NodeState, QUARANTINED, Reason};

use crate::Watch;

pub(crate) const SECURED: &str = ": cut off, evidence kept";
const LIFTING: &str = ": being released";
const SUSPENDED: &str = "suspended: an admin has quarantined one of its nodes";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Asked,
    Secured,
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

/// Puts the stage first among our entries, behind any words of an admin's. `None` ends it.
pub fn set(node: &Node, stage: Option<Stage>) -> Result<(), Error> {
    node.amend(|state| {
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

/// Stops the node's jobs and keeps their memory. Gives each with the error, if it runs on.
pub fn suspend_jobs(node: &Node) -> Result<Vec<(u32, Option<Error>)>, Error> {
    let suspend = |job: QueueEntry| {
        // Slurm lets nobody change a job from scrontab, which is stopped all the same.
        let _ = job.set_note(Some(SUSPENDED));
        (job.id.get(), job.suspend().err())
    };
    let mut tried = Vec::from_iter(jobs_on(node, "RUNNING")?.into_iter().map(suspend));
    if tried.iter().any(|(_, error)| error.is_some()) {
        // It may have ended meanwhile.
        let running = jobs_on(node, "RUNNING")?;
        tried.retain(|(id, error)| error.is_none() || running.iter().any(|it| it.id.get() == *id));
    }
    Ok(tried)
}

fn is_ours(job: &QueueEntry) -> bool {
    job.admin_comment.note() == Some(SUSPENDED)
}

pub fn has_suspended_jobs(node: &Node) -> Result<bool, Error> {
    Ok(jobs_on(node, "SUSPENDED")?.iter().any(is_ours))
}

/// Lets the jobs go on that no other quarantine holds, and takes the entry out of the reason.
pub fn finish_lifting(node: &Node) -> Result<(), Error> {
    let fleet = Node::all()?;
    let holds =
        |other: &String| other != node.name() && fleet.get(other).and_then(Stage::of).is_some();
    for job in jobs_on(node, "SUSPENDED")? {
        if is_ours(&job) && !job.nodes.iter().any(holds) {
            // The command and the daemon can both be at it.
            let is_over = || QueueEntry::of(job.id).is_ok_and(|it| it.state != "SUSPENDED");
            job.resume().or_else(|error| if is_over() { Ok(()) } else { Err(error) })?;
            job.set_note(None)?;
        }
    }
    set(node, None)
}

/// The node's own part. Each step is taken even if another fails.
pub fn secure(node: &Node) -> Notice {
    let (marked, cut_off, evidence) =
        (quarantine::mark(), quarantine::keep_cut_off(), Evidence::gather());
    let details = json!({ "evidence": evidence.as_ref().ok() });
    let notice = |message| Notice {
        details,
        ..Notice::new(Action::Quarantine, "secured", node.name(), message)
    };
    match marked.and(cut_off).and(evidence) {
        Ok(Evidence { dir, .. }) => notice(format!(
            "{node} has cut its users off and wipes nothing; the evidence is in {}",
            dir.display()
        )),
        Err(error) => notice(format!("{node} is not fully secured: {error}")).failed(),
    }
}

pub fn lifted(node: &Node, result: &io::Result<()>) -> Notice {
    let notice = |message| Notice::new(Action::Quarantine, "lifted", node.name(), message);
    match result {
        Ok(()) => notice(format!("{node} has lifted its quarantine")),
        Err(error) => {
            notice(format!("{node} has not fully lifted its quarantine: {error}")).failed()
        }
    }
}

/// Has this node do what its state in Slurm asks.
pub(crate) fn follow(watch: &Watch, state: &NodeState) -> Result<(), Error> {
    let node = &watch.node;
    match (Stage::of(state), quarantine::is_on()) {
        (None, false) => Ok(()),
        (Some(Stage::Lifting), is_on) => {
            if is_on {
                watch.announce(lifted(node, &quarantine::lift()));
            }
            finish_lifting(node)
        }
        // Somebody has run `sguard quarantine --release` on this node, and is still at it.
        (Some(Stage::Secured), false) => Ok(()),
        (Some(Stage::Asked), false) => {
            watch.announce(secure(node));
            set(node, Some(if quarantine::is_on() { Stage::Secured } else { Stage::Asked }))
        }
        (Some(Stage::Secured), true) if state.is_out() => Ok(()),
        (_, true) => set(node, Some(Stage::Secured)),
    }
}
