//! The real entry points of `job_submit_sguard.so`, with a panic behind each.

use std::path::Path;

use sguard_slurm::plugin::job_submit::JobSubmitPlugin;
use sguard_slurm::plugin::{JobDesc, QueuedJob};

struct Panicking;

impl JobSubmitPlugin for Panicking {
    fn load(_: &Path) -> Result<(), String> {
        panic!("a bug in load");
    }

    fn unload() {
        panic!("a bug in unload");
    }

    fn submit(_: &mut JobDesc) -> Result<(), String> {
        panic!("a bug in submit, with %s%n in its text");
    }

    fn modify(_: &mut JobDesc, _: &QueuedJob, _: u32) -> Result<(), String> {
        panic!("a bug in modify");
    }
}

sguard_slurm::export_job_submit_plugin!(Panicking);
