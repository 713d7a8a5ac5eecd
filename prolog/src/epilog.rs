//! Picks the runs to clean up after: in the epilog, and in a prolog that finds an earlier epilog's
//! work unfinished. The steps are in [`sguard_wipe::steps`].

use sguard_incident::drain::Cause;
use sguard_slurm::{Error, Node, ScriptEnv, patiently};
use sguard_state::job_record::{self, JobRecord, RecordDir, RecordFile};
use sguard_state::status;
use sguard_wipe::pending::{self, PendingWipes};
use sguard_wipe::{By, dirty, finish_all};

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

/// Why the node may still hold an earlier job's data.
pub enum Unfinished {
    Dirty(Cause),
    /// Slurm could not say which jobs are still running.
    Unknown(Error),
}

/// Cleans up after every run that is over.
pub fn finish_earlier_runs(job: &ScriptEnv, node: &Node) -> Result<(), Unfinished> {
    finish_runs_of(job, u32::MAX, By::Prolog).map_err(Unfinished::Dirty)?;
    let dir = RecordDir::open().map_err(|error| Unfinished::Dirty(dirty(job.job, error)))?;
    let is_suspect = |&file: &RecordFile| match dir.read(file) {
        // The daemon cleans up after unprotected jobs, which are not worth a question to Slurm.
        Ok(Some(other)) => other.is_protected() && !runs_on_beside(job, &other),
        _ => true,
    };
    let find = || pending::find(node, |others| others.into_iter().filter(is_suspect).collect());
    let answered = patiently(|| match find() {
        Ok(PendingWipes { slurm_error: Some(error), .. }) => Err(error),
        found => Ok(found),
    });
    let found = answered.map_err(Unfinished::Unknown)?.map_err(|error| dirty(job.job, error));
    found.and_then(|found| finish_all(found.runs, By::Prolog)).map_err(Unfinished::Dirty)
}

/// Whether `other` has a step, and may share the node with `job`. If it may not, Slurm has probably
/// given the run up, as it does when a node stops answering, and the step is a leftover.
fn runs_on_beside(job: &ScriptEnv, other: &JobRecord) -> bool {
    let Ok(Some(stamp)) = &job.stamp else { return false };
    // The job's studies are not known yet. The check of its neighbours compares them later.
    let mut own = other.clone();
    (own.uid, own.class) = (job.uid, stamp.class.clone());
    (own.isolation, own.is_session) = (stamp.protections.isolation, job.is_in_shell_partition());
    status::has_steps(other.run)
        && !job.gpus.iter().any(|gpu| other.gpus.contains(gpu))
        && may_share_node(&own, other)
}
