//! Picks the runs to clean up after: in the epilog, and in a prolog that finds an earlier epilog's
//! work unfinished. The steps are in [`sguard_wipe::steps`].

use sguard_incident::drain::Cause;
use sguard_slurm::{Error, Node, ScriptEnv, patiently};
use sguard_state::job_record::{self, JobRecord, RecordFile};
use sguard_state::status;
use sguard_wipe::{By, dirty, finish_all, pending};

use crate::steps::neighbours::may_share_node;

pub fn epilog(job: &ScriptEnv, _: &Node) -> Result<(), Cause> {
    // A late epilog of an earlier run must not take the scratch of the run that replaced it.
    finish_runs_of(job, job.restart.unwrap_or(u32::MAX), By::Epilog)
}

fn finish_runs_of(job: &ScriptEnv, last_restart: u32, by: By) -> Result<(), Cause> {
    let is_over = |file: &RecordFile| file.run.job == job.job && file.run.restart <= last_restart;
    let runs = job_record::list().map_err(|error| dirty(job.job, error))?;
    finish_all(runs.into_iter().filter(is_over), by)
}

/// Cleans up after every run that is over. The outer error means that the node is dirty; the
/// inner, that Slurm could not say which jobs are still running.
pub fn finish_earlier_runs(job: &ScriptEnv, node: &Node) -> Result<Result<(), Error>, Cause> {
    finish_runs_of(job, u32::MAX, By::Prolog)?;
    let is_suspect = |file: &RecordFile| match file.read() {
        // The daemon cleans up after unprotected jobs, which are not worth a question to Slurm.
        Ok(Some(other)) => other.is_protected() && !runs_on_beside(job, &other),
        _ => true,
    };
    let mut cleaned = Ok(());
    let asked = patiently(|| {
        let found = pending::find(node, |others| others.into_iter().filter(is_suspect).collect());
        let (runs, slurm_error) = match found {
            Ok(found) => (Ok(found.runs), found.slurm_error),
            Err(error) => (Err(dirty(job.job, error)), None),
        };
        cleaned = runs.and_then(|runs| finish_all(runs, By::Prolog));
        slurm_error.filter(|_| cleaned.is_ok()).map_or(Ok(()), Err)
    });
    cleaned.map(|()| asked)
}

/// Whether `other` has a step, and may share the node with `job`. If it may not, Slurm has probably
/// given the run up, as it does when a node stops answering, and the step is a leftover.
fn runs_on_beside(job: &ScriptEnv, other: &JobRecord) -> bool {
    let Ok(Some(stamp)) = &job.stamp else { return false };
    let isolation = stamp.protections.isolation;
    status::has_steps(other.run)
        && !job.gpus.iter().any(|gpu| other.gpus.contains(gpu))
        && may_share_node(isolation, stamp.class.as_ref(), other)
}
