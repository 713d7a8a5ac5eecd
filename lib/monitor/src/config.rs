//! What the policy and slurm.conf say about this node's health.

use std::sync::Arc;

use sguard_gpu::has_nvidia;
use sguard_policy::{HealthSettings, Policy};
use sguard_slurm::Node;
use sguard_slurm_config::SlurmConf;

#[derive(Debug, Default)]
pub struct NodeConfig {
    /// `None` if there is no valid policy. The default settings then apply.
    pub policy: Option<Arc<Policy>>,
    pub health: HealthSettings,
    /// `None` if slurm.conf gives the node no GPU, or its GPUs are not NVIDIA's.
    pub expected_gpus: Option<u64>,
    /// The number of nodes in the cluster.
    pub nodes: usize,
    enforces_accounts: bool,
}

impl NodeConfig {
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

    /// Whether Slurm or the policy vouches for the name. Any other account is free text from a user.
    pub fn knows_account(&self, account: &str) -> bool {
        let mut classes = self.policy.iter().flat_map(|policy| policy.classes.values());
        self.enforces_accounts || classes.any(|it| it.accounts.iter().any(|own| own == account))
    }
}
