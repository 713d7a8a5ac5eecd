//! Makes a node clean after a job. The epilog, the prolog, the daemon and `sguard wipe` all call
//! [`finish`]. It is safe to call twice, from two processes at once, and after a kill at any point.

#![forbid(unsafe_code)]

pub mod admin_wipe;
pub mod deletion;
pub mod pending;
mod receipt;
pub mod scratch;
pub mod steps;
mod strays;
mod tree;

use std::io;
use std::path::Path;

pub use sguard_audit::event::By;
use sguard_confine::firewall_log;
use sguard_incident::drain::Cause;
use sguard_incident::quarantine;
use sguard_state::daemon::Daemon;
use sguard_state::job_record::{EndedRecord, JobRecord, RecordFile, Verdict};
use sguard_state::paths::{JOB_RECORDS, SPOOL_DIR};
use sguard_state::scratch::ScratchDir;
use sguard_state::status;
use sguard_sys::dir_check;
use sguard_sys::mount_table::Mounts;
use sguard_types::drain::{UNTIL_REPAIRED, WIPE_FAILED};
use sguard_types::text::printable;
use sguard_types::{JobId, Run};

/// The reason to drain a node that could not be cleaned after `job`.
pub fn dirty(job: JobId, why: impl std::fmt::Display) -> Cause {
    Cause { fault: format!("{WIPE_FAILED} {job}:"), detail: format!(" {why}"), job: Some(job) }
}

/// Like [`dirty`]. If a disk that the wipe needs cannot be written, the daemon repeats the wipe once
/// the disk works, and then resumes the node.
fn failed(run: Run, scratch: Option<&ScratchDir>, error: io::Error) -> Cause {
    let mut why = error.to_string();
    if !do_disks_work(scratch) {
        why = printable(&why, 200) + UNTIL_REPAIRED;
    }
    pending::note_failure(run, &why);
    dirty(run.job, why)
}

/// Whether the disks that a wipe writes to take writes.
pub fn do_disks_work(scratch: Option<&ScratchDir>) -> bool {
    let dirs =
        [JOB_RECORDS, SPOOL_DIR].map(Path::new).into_iter().chain(scratch.map(ScratchDir::root));
    let check = |mounts| {
        dir_check::failures(dirs.map(Into::into).collect(), &mounts, dir_check::Check::TakesWrites)
    };
    Mounts::read().and_then(check).is_ok_and(|failures| failures.is_empty())
}

/// Cleans up after a run that is over, and gives the receipt's message. `None` if another process
/// has done the work, or if the node is quarantined.
pub fn finish(file: RecordFile, by: By) -> Result<Option<String>, Cause> {
    let run = file.run;
    let Some(ended) = file.end().map_err(|error| failed(run, None, error))? else {
        return Ok(None);
    };
    // What the job left is evidence. The prolog admits no job until it has been wiped.
    if quarantine::is_on() {
        return Ok(None);
    }
    pending::forget_failure(run);

    let mut record = ended.record().map_err(|error| failed(run, None, error))?;
    // A job that was never admitted has not used its GPUs, and another job may have them now.
    record.gpu_wipe.take_if(|_| record.verdict != Verdict::Admitted);
    let failed = |error| failed(run, record.scratch.as_ref(), error);
    let message = steps::run_all(&record, by).map_err(failed)?;

    let leftover = record.scratch.as_ref().and_then(scratch::leftover);
    let is_scheduled = leftover.as_ref().is_some_and(|path| deletion::schedule(path).is_ok());
    let will_daemon_delete = is_scheduled && Daemon::Healthd.is_running().unwrap_or(false);
    // Only now, with a clean receipt on disk.
    remove_record(run, ended).map_err(failed)?;
    if let Some(leftover) = leftover.filter(|_| !will_daemon_delete) {
        // The data is unreadable, so a failure is not worth a drain.
        let _ = deletion::delete_all().and(tree::remove(&leftover));
    }
    Ok(Some(message))
}

/// Goes on after a run that fails, so that as little as possible is left, and gives the first error.
pub fn finish_all(runs: impl IntoIterator<Item = RecordFile>, by: By) -> Result<(), Cause> {
    runs.into_iter().map(|file| finish(file, by).map(drop)).fold(Ok(()), Result::and)
}

/// Declares the node clean of a run that cannot be wiped, as when its GPU has been taken out, and
/// records that. False if the run is gone already.
pub fn abandon(file: RecordFile, admin: u32, reason: &str) -> io::Result<bool> {
    let Some(ended) = file.end()? else { return Ok(false) };
    let record = ended.record().unwrap_or_else(|_| JobRecord::new(file.run, admin));
    receipt::write_abandoned(&record, admin, reason)?;
    sguard_view::destroy(file.run)?;
    firewall_log::record_and_remove(&record)?;
    pending::forget_failure(file.run);
    if let Some(dir) = &record.scratch {
        scratch::abandon(dir);
        let _ = scratch::leftover(dir).map(|leftover| deletion::schedule(&leftover));
    }
    remove_record(file.run, ended).map(|()| true)
}

fn remove_record(run: Run, ended: EndedRecord) -> io::Result<()> {
    // The status file holds none of the job's data, so a failure is not worth a drain.
    let _ = status::remove(run);
    ended.remove()
}
