//! The partition whose nodes run sessions.

use sguard_policy::Policy;
use sguard_slurm_config::SlurmConf;
use sguard_types::{Layout, SHELL_PARTITION};

/// In megabytes. A session edits files, or drives a workflow.
const USUAL_MEMORY: u32 = 2048;
const SESSIONS_PER_CPU: u32 = 64;

/// The line for slurm.conf. `None` if it has the partition, or the policy names no nodes for it.
pub fn partition_line(conf: &SlurmConf, policy: &Policy) -> Option<String> {
    let nodes =
        policy.shell.nodes.as_ref().filter(|_| !conf.partitions.contains_key(SHELL_PARTITION))?;
    let least = nodes.names().filter_map(|node| conf.number_of_node("RealMemory", &node)).min();
    // Without a default, the first session would get all of a node's memory.
    let memory = least.map(|all| {
        let usual = (all / 32).clamp(1, USUAL_MEMORY);
        format!(" DefMemPerNode={usual} MaxMemPerNode={}", (all / 4).max(usual))
    });
    Some(format!(
        "PartitionName={SHELL_PARTITION} Nodes={} Default=NO MaxNodes=1 OverSubscribe=FORCE:{SESSIONS_PER_CPU} PreemptMode=OFF{}",
        Vec::from_iter(nodes.patterns()).join(","),
        memory.unwrap_or_default()
    ))
}

/// A node that nothing else can want: it is in no partition, and has no GPU.
pub fn free_node(conf: &SlurmConf, layout: &Layout) -> Option<String> {
    conf.node_names().find(|node| !layout.nodes.contains_key(node) && conf.gpus_of(node) == Some(0))
}
