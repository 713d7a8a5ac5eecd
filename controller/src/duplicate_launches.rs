//! Undoes the hold and the drain with which Slurm answers a second launch of a running job.
//!
//! If slurmctld crashes after it has last saved a job during PrologSlurmctld, the next slurmctld
//! launches the job again. If the script still runs, Slurm kills it, holds the job and drains the
//! node. Neither has a fault, and without sguard the cluster might have no PrologSlurmctld.

use std::ops::Range;

use anyhow::Result;
use sguard_audit::Event;
use sguard_audit::event::NodeStep;
use sguard_incident::notice::Notice;
use sguard_slurm::{Node, QueueEntry, comment, failed_launches};
use sguard_types::drain::{Change, NodeState};

use crate::shared::Shared;

const CAUSE: &str = "a crash of slurmctld made it launch a job twice";

/// Acts on the drains within `period`, in seconds since 1970. Without one, it asks Slurm nothing.
pub fn undo(shared: &Shared, period: &Range<i64>) -> Result<()> {
    let is_hit = |state: &NodeState| {
        let is_in_period = state.since.is_some_and(|since| period.contains(&since));
        state.is("drain") && state.reason == "Duplicate jobid" && is_in_period
    };
    let Some(survey) = shared.survey() else { return Ok(()) };
    for (name, _) in survey.fleet.iter().filter(|(_, state)| is_hit(state)) {
        // The survey can be seconds old.
        let node = Node::named(name);
        if !is_hit(&node.state()?) {
            continue;
        }
        // The jobs come first, so that after a failure the drain leads to another try.
        release_jobs(period.start)?;
        let undrain = |state: &_| if is_hit(state) { Change::Undrain } else { Change::None };
        node.update_drain(|state| Ok((undrain(state), ())))?;
        let message = format!("{name} is back in service; Slurm had drained it because {CAUSE}");
        tracing::warn!("{message}");
        Notice::new(Event::Resume, NodeStep::InService, name, message).record()?;
    }
    Ok(())
}

fn release_jobs(since: i64) -> Result<()> {
    for id in failed_launches(since)? {
        let job = QueueEntry::of(id)?;
        job.release()?;
        // This fails for a scrontab job, which nobody may change.
        let _ = job.set_note(Some(&format!("{}{CAUSE}", comment::REQUEUED)));
        let message = format!("job {id} is released; Slurm had held it because {CAUSE}");
        tracing::warn!("{message}");
        Notice::new(Event::Incident, NodeStep::Requeue, "", message).for_job(id.get()).record()?;
    }
    Ok(())
}
