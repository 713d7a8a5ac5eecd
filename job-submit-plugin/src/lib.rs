//! `job_submit_sguard.so`: decides on each submission and change inside slurmctld, from memory.

#![forbid(unsafe_code)]

mod change;
mod facts;
mod follower;
mod missed_store;
mod nested;
mod sender;
mod sharing;
mod submission;
mod unfit_nodes;
mod verdict;

use std::path::Path;

use sguard_slurm_plugin::job_submit::JobSubmitPlugin;
use sguard_slurm_plugin::{JobDesc, QueuedJob};
use sguard_state::paths;

struct Sguard;

impl JobSubmitPlugin for Sguard {
    fn load(state_save_location: &Path) -> Result<(), String> {
        follower::follow(paths::snapshot(state_save_location))
    }

    fn unload() {
        follower::stop_following();
    }

    fn submit(job: &mut JobDesc) -> Result<Option<String>, String> {
        submission::decide(job)
    }

    fn modify(change: &mut JobDesc, job: &QueuedJob, by_uid: u32) -> Result<(), String> {
        change::decide(change, job, by_uid)
    }
}

sguard_slurm_plugin::export_job_submit_plugin!(Sguard);
