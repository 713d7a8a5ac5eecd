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
use sguard_slurm::{DUPLICATE_JOB, Node, QueueEntry, comment, failed_launches};
use sguard_types::drain::{Change, NodeState, Reason};

use crate::shared::Shared;

const CAUSE: &str = "a crash of slurmctld made it launch a job twice";
/// A held job belongs to a drain if Slurm dates the hold within this many seconds of it. Slurm
/// takes the end of the job's epilog for that date, and the epilog may have GPUs to wipe.
const HOLD_SECONDS: Range<i64> = -30..120;

/// Acts on the drains within `period`, in seconds since 1970. Without one, it asks Slurm nothing.
pub fn undo(shared: &Shared, period: &Range<i64>) -> Result<()> {
    let Some(survey) = shared.survey() else { return Ok(()) };
    for (name, _) in survey.fleet.iter().filter(|(_, state)| drained_at(state, period).is_some()) {
        // The survey can be seconds old.
        let node = Node::named(name);
        let state = node.state()?;
        // The hold shows only once the killed job has left the node.
        let Some(drained_at) = drained_at(&state, period).filter(|_| !state.is("completing"))
        else {
            continue;
        };
        // The jobs come first, so that after a failure the drain leads to another try.
        release_jobs(drained_at)?;
        let is_back = node.update_drain(|state| {
            let change = lift(state, period);
            let is_back = change == Change::Undrain;
            Ok((change, is_back))
        })?;
        if is_back {
            let message =
                format!("{name} is back in service; Slurm had drained it because {CAUSE}");
            tracing::warn!("{message}");
            Notice::new(Event::Resume, NodeStep::InService, name, message).record()?;
        }
    }
    Ok(())
}

/// `None` unless Slurm has drained the node for a duplicate job within `period`.
fn drained_at(state: &NodeState, period: &Range<i64>) -> Option<i64> {
    let is_hit = state.is("drain") && state.parsed().foreign.as_deref() == Some(DUPLICATE_JOB);
    state.since.filter(|since| is_hit && period.contains(since))
}

/// Removes Slurm's reason. A fault that sguard has added meanwhile keeps the node drained.
fn lift(state: &NodeState, period: &Range<i64>) -> Change {
    match drained_at(state, period) {
        Some(_) => Reason { foreign: None, ..state.parsed() }.into_change(),
        None => Change::None,
    }
}

fn release_jobs(drained_at: i64) -> Result<()> {
    for id in failed_launches(&(drained_at + HOLD_SECONDS.start..=drained_at + HOLD_SECONDS.end))? {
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

#[cfg(test)]
mod tests {
    use super::*;

    fn lifted(reason: &str, since: i64) -> Change {
        let (flags, reason, since) = ("idle+drain".into(), reason.into(), Some(since));
        lift(&NodeState { flags, reason, since, ..Default::default() }, &(100..200))
    }

    #[test]
    fn only_slurms_own_drain_at_the_restart_is_lifted() {
        assert_eq!(lifted("Duplicate jobid", 150), Change::Undrain);
        assert_eq!(lifted("Duplicate jobid", 99), Change::None);
        assert_eq!(lifted("new fans", 150), Change::None);
    }

    #[test]
    fn a_node_whose_wipe_has_failed_meanwhile_stays_drained() {
        let left = Reason { foreign: None, entries: vec!["wipe failed for job 7".into()] };
        let both = "Duplicate jobid; sguard: wipe failed for job 7";
        assert_eq!(lifted(both, 150), Change::Drain(left));
    }
}
