//! Checks the requirements that a node meets, its parts, and its TPM's record of the boot.

#![forbid(unsafe_code)]

pub mod inventory;
pub mod posture;
pub mod readiness;
pub mod reports;
pub mod tpm;
pub mod verdicts;

use std::time::Duration;

use sguard_gpu::nvml::Description;
use sguard_gpu::{has_nvidia, worker};
use sguard_policy::HealthSettings;
use sguard_slurm::Node;
use sguard_slurm_config::SlurmConf;
use sguard_state::gpu_release;

/// `Ok(None)` on a node that has none, and an error if they cannot be read.
pub type Gpus = Result<Option<Description>, String>;

pub fn read_gpus(node: &Node, conf: &SlurmConf, settings: &HealthSettings) -> Gpus {
    // GPUs of another vendor count as present but unreadable, if slurm.conf lists them.
    if !has_nvidia() && conf.gpus_of(node.name()).unwrap_or(0) == 0 {
        return Ok(None);
    }
    if gpu_release::is_active() {
        return Err("an admin has released them".into());
    }
    let timeout = Duration::from_secs(settings.driver_timeout_seconds.into());
    worker::describe(timeout).map(Some).map_err(|it| it.to_string())
}

/// The trimmed text of a file in /proc or /sys. It is empty if the file cannot be read.
fn kernel_file(file: impl AsRef<std::path::Path>) -> String {
    std::fs::read_to_string(file).unwrap_or_default().trim().to_owned()
}
