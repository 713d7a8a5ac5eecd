//! The real entry points of `job_submit_sguard.so`, with a panic behind each, and its real
//! thread, with a panic for each snapshot.

mod facts;
#[allow(dead_code, reason = "nothing here gets as far as to ask for the facts")]
#[path = "../../../../job-submit-plugin/src/follower.rs"]
mod follower;

use std::path::Path;

use sguard_slurm_plugin::job_submit::JobSubmitPlugin;
use sguard_slurm_plugin::{JobDesc, QueuedJob};
use sguard_state::paths;

struct Panicking;

impl JobSubmitPlugin for Panicking {
    fn load(state_save_location: &Path) -> Result<(), String> {
        follower::follow(paths::snapshot(state_save_location))?;
        panic!("a bug in load");
    }

    fn unload() {
        follower::stop_following();
        panic!("a bug in unload");
    }

    fn submit(_: &mut JobDesc) -> Result<Option<String>, String> {
        panic!("a bug in submit, with %s%n in its text");
    }

    fn modify(_: &mut JobDesc, _: &QueuedJob, _: u32) -> Result<(), String> {
        panic!("a bug in modify");
    }
}

sguard_slurm_plugin::export_job_submit_plugin!(Panicking);
