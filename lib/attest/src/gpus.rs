//! Asks the driver what the node's GPUs are.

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
