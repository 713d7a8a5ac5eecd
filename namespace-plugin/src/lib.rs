//! `job_container_sguard.so`: has slurmd write the files of `sbcast` and `srun --bcast` inside the
//! job's view. So they land in a store or in the job's own `/tmp`, or are refused.

#![forbid(unsafe_code)]

use std::error::Error;

use sguard_slurm::QueueEntry;
use sguard_state::job_record::{JobRecord, Verdict};
use sguard_types::JobId;
use sguard_view::EnteredView;

fn before_broadcast(job: JobId, uid: u32) -> Result<(), String> {
    enter_view(job, uid).map_err(|error| format!("sguard: sbcast refused for job {job}: {error}"))
}

fn enter_view(job: JobId, uid: u32) -> Result<(), Box<dyn Error>> {
    let Some(record) = JobRecord::of_running(job)? else {
        // A job that was running before sguard came has never been given a class.
        let has_no_class = QueueEntry::of(job).is_ok_and(|job| job.class().is_none());
        return if has_no_class { Ok(()) } else { Err("this node has no record of it".into()) };
    };
    match record.view {
        _ if record.verdict != Verdict::Admitted => Err("this node has not admitted it".into()),
        None => Ok(()),
        // An operator may broadcast to any job, and must not write in its stores.
        Some(view) if view.is_sealed && uid != record.uid => Err("it is another user's".into()),
        Some(view) => Ok(EnteredView::enter(record.run, view)?.seal()?),
    }
}

sguard_slurm_plugin::export_namespace_plugin!(before_broadcast);
