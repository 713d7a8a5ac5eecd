//! The cluster's nodes and partitions as slurmctld has them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::TimeLimit;

/// The partition whose nodes run the sessions of `sguard shell`, of all users side by side.
pub const SHELL_PARTITION: &str = "sguard-shell";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub nodes: BTreeMap<String, NodeFacts>,
    pub partitions: BTreeMap<String, PartitionFacts>,
    pub default_partition: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeFacts {
    /// NodeHostName and NodeAddr, by which a submission from the node is recognised.
    pub aliases: BTreeSet<String>,
    pub partitions: BTreeSet<String>,
    pub features: BTreeSet<String>,
    pub gpus: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionFacts {
    pub nodes: BTreeSet<String>,
    /// The limit that Slurm gives a job that asks for none.
    pub default_time: Option<TimeLimit>,
    /// The fewest GPUs that any of the partition's nodes has.
    pub fewest_gpus: u64,
    /// `OverSubscribe`.
    pub sharing: String,
    /// `PreemptMode`.
    pub preemption: String,
}

impl Layout {
    pub fn nodes_of(&self, partition: &str) -> impl Iterator<Item = &String> + use<'_> {
        self.partitions.get(partition).into_iter().flat_map(|facts| &facts.nodes)
    }

    /// Puts `node` in `partition`, and gives both entries for the caller to fill in.
    pub fn add(&mut self, node: &str, partition: &str) -> (&mut NodeFacts, &mut PartitionFacts) {
        let node_facts = self.nodes.entry(node.to_owned()).or_default();
        let partition_facts = self.partitions.entry(partition.to_owned()).or_default();
        node_facts.partitions.insert(partition.to_owned());
        partition_facts.nodes.insert(node.to_owned());
        (node_facts, partition_facts)
    }
}
