//! `job_submit_sguard.so`: decides on each job inside slurmctld, from memory.

#![deny(unsafe_code)]

mod facts;
mod judge;

use std::path::Path;

use sguard_slurm::plugin::job_submit::JobSubmitPlugin;
use sguard_slurm::plugin::{JobDesc, QueuedJob};

struct Sguard;

impl JobSubmitPlugin for Sguard {
    fn load(state_save_location: &Path) -> Result<(), String> {
        facts::follow(sguard_host::handover::snapshot_file(state_save_location))
    }

    fn unload() {
        facts::stop_following();
    }

    fn submit(job: &mut JobDesc) -> Result<(), String> {
        judge::submission(job)
    }

    fn modify(change: &mut JobDesc, job: &QueuedJob, by_uid: u32) -> Result<(), String> {
        judge::change(change, job, by_uid)
    }
}

sguard_slurm::export_job_submit_plugin!(Sguard);
