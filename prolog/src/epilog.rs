//! Picks the runs to clean up after: in the epilog, and in a prolog that finds an earlier epilog's
//! work unfinished. The steps are in [`sguard_wipe::steps`].

use sguard_incident::drain::Cause;
use sguard_slurm::{Error, Node, ScriptEnv};
use sguard_state::job_record::{self, RecordFile};
use sguard_wipe::{By, dirty, finish_all, pending};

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
    // The daemon cleans up after unprotected jobs, which are not worth a question to Slurm.
    let is_protected = |file: &RecordFile| {
        file.read().map_or(true, |record| record.is_none_or(|record| record.is_protected()))
    };
    let found = pending::find(node, |others| others.iter().any(is_protected));
    let found = found.map_err(|error| dirty(job.job, error))?;
    finish_all(found.runs, By::Prolog)?;
    Ok(found.slurm_error.map_or(Ok(()), Err))
}
