//! Which real nodes a class may use. Partitions can overlap, so their names are not enough.

use std::collections::BTreeSet;
use std::fmt;

use sguard_types::text::quoted;
use sguard_types::{ClassName, Isolation, Layout};

use crate::{Class, Policy};

/// Why a node is closed to a class.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeFault {
    OutsidePartitions,
    NotListed,
    LacksFeature(String),
    /// The node also serves an ordinary class, through a partition that the sensitive class lacks.
    General {
        partition: String,
        class: ClassName,
    },
}

impl NodeFault {
    /// The class's key that closes the node.
    pub fn key(&self) -> &'static str {
        match self {
            Self::OutsidePartitions => "partitions",
            Self::NotListed => "nodes",
            Self::LacksFeature(_) => "features",
            Self::General { .. } => "sensitive",
        }
    }
}

impl fmt::Display for NodeFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutsidePartitions => write!(f, "is in none of the class's partitions"),
            Self::NotListed => write!(f, "is not among the class's nodes"),
            Self::LacksFeature(feature) => write!(f, "lacks the feature {}", quoted(feature)),
            Self::General { partition, class } => {
                write!(f, "also runs class \"{class}\", through partition {}", quoted(partition))
            }
        }
    }
}

/// What to tell the scheduler, so that it places a class's jobs where the prolog admits them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    /// Nodes of the class's partitions to exclude. Features are left to Slurm's own constraints.
    pub barred: Vec<String>,
    pub takes_whole_nodes: bool,
}

impl Policy {
    /// The node's first fault. An unknown node has none, as Slurm itself refuses its name.
    pub fn node_fault(&self, class: &Class, layout: &Layout, node: &str) -> Option<NodeFault> {
        self.node_faults(class, layout, node).into_iter().flatten().next()
    }

    /// The node's faults by the class's `partitions`, by `nodes` or `sensitive`, and by `features`.
    pub(crate) fn node_faults(
        &self,
        class: &Class,
        layout: &Layout,
        node: &str,
    ) -> [Option<NodeFault>; 3] {
        let Some(facts) = layout.nodes.get(node) else { return Default::default() };
        let is_own = |partition: &String| class.partitions.contains(partition);
        let outside =
            (!facts.partitions.iter().any(is_own)).then_some(NodeFault::OutsidePartitions);
        let general = |partition: &String| {
            let class = self.classes_by_partition.get(partition)?.ordinary.clone()?;
            Some(NodeFault::General { partition: partition.clone(), class })
        };
        let unfit = match &class.nodes {
            // A node that the admin lists is allowed, even if ordinary classes use it too.
            Some(listed) => (!listed.contains(node)).then_some(NodeFault::NotListed),
            None if class.sensitive => {
                facts.partitions.iter().filter(|p| !is_own(p)).find_map(general)
            }
            None => None,
        };
        let lacking = class.features.iter().find(|feature| !facts.features.contains(*feature));
        [outside, unfit, lacking.cloned().map(NodeFault::LacksFeature)]
    }

    /// Every class that has a partition on the node, some more than once.
    pub fn classes_on<'p>(
        &'p self,
        layout: &Layout,
        node: &str,
    ) -> impl Iterator<Item = &'p ClassName> {
        let partitions = layout.nodes.get(node).into_iter().flat_map(|facts| &facts.partitions);
        partitions
            .filter_map(|name| self.classes_by_partition.get(name))
            .flat_map(|classes| &classes.all)
    }

    /// Whether no other class has a partition on the node.
    pub fn is_dedicated(&self, name: &ClassName, layout: &Layout, node: &str) -> bool {
        layout.nodes.contains_key(node) && self.classes_on(layout, node).all(|other| other == name)
    }

    /// Whether `spare` is in the same partitions as `node`, open to the same classes, and has as
    /// many GPUs.
    pub fn can_replace(&self, layout: &Layout, spare: &str, node: &str) -> bool {
        let Some((own, needed)) = layout.nodes.get(spare).zip(layout.nodes.get(node)) else {
            return false;
        };
        let takes = |class, node| self.node_fault(class, layout, node).is_none();
        own.partitions.is_superset(&needed.partitions)
            && own.gpus >= needed.gpus
            && self.classes.values().all(|class| takes(class, spare) == takes(class, node))
    }

    pub fn placement(&self, name: &ClassName, class: &Class, layout: &Layout) -> Placement {
        let mut nodes = BTreeSet::new();
        if class.restricts_nodes() || class.protections.isolation == Isolation::Class {
            let partitions = class.partitions.iter().filter_map(|name| layout.partitions.get(name));
            nodes.extend(partitions.flat_map(|partition| &partition.nodes));
        }
        let (barred, usable): (Vec<&String>, Vec<_>) = nodes.into_iter().partition(|node| {
            !matches!(self.node_fault(class, layout, node), None | Some(NodeFault::LacksFeature(_)))
        });
        let takes_whole_nodes = match class.protections.isolation {
            Isolation::Shared => false,
            Isolation::Class => {
                usable.is_empty()
                    || !usable.iter().all(|node| self.is_dedicated(name, layout, node))
            }
            Isolation::Node => true,
        };
        Placement { barred: barred.into_iter().cloned().collect(), takes_whole_nodes }
    }
}
