//! What the policy and slurm.conf say about this node's health.

use std::path::Path;
use std::sync::Arc;

use sguard_policy::{HealthSettings, Policy};
use sguard_slurm::Node;
use sguard_slurm_config::SlurmConf;

use crate::sysfs;

pub fn has_nvidia() -> bool {
    Path::new("/dev/nvidia0").exists() || sysfs::has_nvidia_gpu("/sys".as_ref())
}

#[derive(Debug, Default)]
pub struct Site {
    /// Without one, the defaults hold.
    pub policy: Option<Arc<Policy>>,
    pub health: HealthSettings,
    /// `None` if Slurm gives the node none, or they are of another make.
    pub expected_gpus: Option<u64>,
    /// In the whole cluster.
    pub nodes: usize,
    enforces_accounts: bool,
}

impl Site {
    pub fn read(node: &Node, policy: Option<Arc<Policy>>) -> Self {
        let conf = SlurmConf::here().unwrap_or_default();
        Self {
            health: policy.as_ref().map(|policy| policy.health.clone()).unwrap_or_default(),
            policy,
            expected_gpus: conf.gpus_of(node.name()).filter(|&count| count > 0 && has_nvidia()),
            nodes: conf.node_count(),
            enforces_accounts: conf.enforces_accounts(),
        }
    }

    /// Any other account is whatever a user has typed.
    pub fn knows_account(&self, account: &str) -> bool {
        let mut classes = self.policy.iter().flat_map(|policy| policy.classes.values());
        self.enforces_accounts || classes.any(|it| it.accounts.iter().any(|own| own == account))
    }
}
