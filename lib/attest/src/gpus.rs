//! Asks the driver what the node's GPUs are.

use sguard_gpu::description::Description;
use sguard_gpu::worker;
use sguard_monitor::{gpu_release, has_nvidia, seconds};
use sguard_policy::HealthSettings;
use sguard_slurm::Node;
use sguard_slurm_config::SlurmConf;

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
    worker::describe(seconds(settings.driver_timeout_seconds))
        .map(Some)
        .map_err(|it| it.to_string())
}
