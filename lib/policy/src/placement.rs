//! Which real nodes a class may use, and which of them meet its `node_requires`. Partitions can
//! overlap, so their names are not enough.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use sguard_types::text::{listed, quoted};
use sguard_types::{
    ClassName, Isolation, Layout, Postures, Requirement, Requirements, SHELL_PARTITION,
};

use crate::class::Named;
use crate::refusal::ReasonKind;
use crate::{Class, Policy, Reason};

#[derive(Clone, Debug, PartialEq, Eq)]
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

/// A node's faults by the class's `partitions`, by `nodes` or `sensitive`, and by `features`.
type NodeFaults = [Option<NodeFault>; 3];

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

    pub(crate) fn node_faults(&self, class: &Class, layout: &Layout, node: &str) -> NodeFaults {
        let Some(facts) = layout.nodes.get(node) else { return Default::default() };
        let is_own = |partition: &String| class.has_partition(partition);
        let outside =
            (!facts.partitions.iter().any(is_own)).then_some(NodeFault::OutsidePartitions);
        let general = |partition: &String| {
            let class = self.index.partitions.get(partition)?.ordinary.clone()?;
            Some(NodeFault::General { partition: partition.clone(), class })
        };
        let mut others = facts.partitions.iter().filter(|partition| !is_own(partition));
        let unfit = match &class.nodes {
            // A node that the admin lists is allowed, even if ordinary classes use it too.
            Some(listed) => (!listed.contains(node)).then_some(NodeFault::NotListed),
            None if class.sensitive => others.find_map(general),
            None => None,
        };
        let lacking = class.features.iter().find(|feature| !facts.features.contains(*feature));
        [outside, unfit, lacking.cloned().map(NodeFault::LacksFeature)]
    }

    /// Every class that has a partition on the node, some more than once.
    pub fn classes_on(&self, layout: &Layout, node: &str) -> impl Iterator<Item = &ClassName> {
        let partitions = layout.nodes.get(node).into_iter().flat_map(|facts| &facts.partitions);
        partitions.filter_map(|name| self.index.partitions.get(name)).flat_map(|it| &it.all)
    }

    /// Whether no other class has a partition on the node.
    pub fn is_dedicated(&self, name: &ClassName, layout: &Layout, node: &str) -> bool {
        layout.nodes.contains_key(node) && self.classes_on(layout, node).all(|other| other == name)
    }

    /// Whether the cluster has shell nodes, and the class's sessions may run on each of them.
    pub fn suits_sessions(&self, class: &Class, layout: &Layout) -> bool {
        let suits = |node: &String| {
            layout.nodes.get(node).is_some_and(|facts| facts.partitions.len() == 1)
                && self.node_fault(class, layout, node).is_none()
        };
        layout.partitions.contains_key(SHELL_PARTITION)
            && class.allows_region(self.region_of(SHELL_PARTITION))
            && layout.nodes_of(SHELL_PARTITION).all(suits)
    }

    /// Whether `spare` is in the partitions of `node`, open to the same classes, with as many GPUs.
    pub fn can_replace(&self, layout: &Layout, spare: &str, node: &str) -> bool {
        let facts = layout.nodes.get(spare).zip(layout.nodes.get(node));
        let Some((own, needed)) = facts else { return false };
        let takes = |class, node| self.node_fault(class, layout, node).is_none();
        own.partitions.is_superset(&needed.partitions)
            && own.gpus >= needed.gpus
            && self.classes.values().all(|class| takes(class, spare) == takes(class, node))
    }

    pub fn placement(&self, name: &ClassName, class: &Class, layout: &Layout) -> Placement {
        let mut nodes = BTreeSet::new();
        if class.restricts_nodes() || class.protections.isolation == Isolation::Class {
            nodes.extend(class.partitions.iter().flat_map(|name| layout.nodes_of(name)));
        }
        let (barred, usable): (Vec<&String>, Vec<_>) = nodes.into_iter().partition(|node| {
            !matches!(self.node_fault(class, layout, node), None | Some(NodeFault::LacksFeature(_)))
        });
        let is_dedicated = |node: &&String| self.is_dedicated(name, layout, node);
        let takes_whole_nodes = match class.protections.isolation {
            Isolation::Shared | Isolation::User => false,
            Isolation::Class => usable.is_empty() || !usable.iter().all(is_dedicated),
            Isolation::Node => true,
        };
        Placement { barred: barred.into_iter().cloned().collect(), takes_whole_nodes }
    }

    pub fn requirements(&self) -> Requirements {
        self.classes.values().flat_map(|class| &class.node_requires).copied().collect()
    }

    /// Sorts the nodes of `partitions`, except those that the class's other rules close to it.
    pub fn fitness<'a>(
        &self,
        (name, class): Named,
        partitions: impl IntoIterator<Item = &'a str>,
        layout: &Layout,
        postures: &Postures,
    ) -> Fitness {
        let mut fitness = Fitness { class: name.clone(), fit: [].into(), unfit: [].into() };
        for partition in partitions {
            let is_own = class.has_partition(partition);
            let nodes = layout.nodes_of(partition);
            let (mut fit, mut unfit) = (Vec::new(), BTreeMap::new());
            for node in nodes.filter(|it| !is_own || self.node_fault(class, layout, it).is_none()) {
                match class.unmet_by(postures.get(node)) {
                    lacks if lacks.is_empty() => fit.push(node.clone()),
                    lacks => drop(unfit.insert(node.clone(), lacks)),
                }
            }
            fitness.fit.insert(partition.to_owned(), fit);
            fitness.unfit.insert(partition.to_owned(), unfit);
        }
        fitness
    }
}

/// Which nodes meet a class's requirements, by partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fitness {
    class: ClassName,
    fit: BTreeMap<String, Vec<String>>,
    unfit: BTreeMap<String, BTreeMap<String, Vec<Requirement>>>,
}

/// What a job that has not started asks of its nodes.
#[derive(Clone, Copy, Debug)]
pub struct Demand<'a> {
    /// A comma-separated list.
    pub partition: &'a str,
    /// How many nodes.
    pub count: u64,
    /// From `--nodelist`.
    pub named: &'a [String],
    /// The nodes that the job's owner or the class's other rules exclude.
    pub excluded: &'a BTreeSet<String>,
}

impl Fitness {
    /// Every node that meets the requirements, some more than once.
    pub fn fit(&self) -> impl Iterator<Item = &String> {
        self.fit.values().flatten()
    }

    /// Every node that falls short, some more than once.
    pub fn unfit(&self) -> impl Iterator<Item = (&String, &Vec<Requirement>)> {
        self.unfit.values().flatten()
    }

    /// The unfit nodes to add to the job's exclusions, or why the job has to wait.
    pub fn nodes_to_avoid(&self, demand: Demand) -> Result<BTreeSet<String>, Reason> {
        let partitions = || demand.partition.split(',');
        let unfit = partitions().filter_map(|name| self.unfit.get(name));
        for node in demand.named {
            if let Some(lacks) = unfit.clone().find_map(|nodes| nodes.get(node)) {
                return Err(untrusted_node(&self.class, node, lacks));
            }
        }
        let is_open = |node: &String| !demand.excluded.contains(node);
        let needed = demand.count.max(1) as usize;
        let has_enough = |name| {
            let fit = self.fit.get(name);
            fit.is_none_or(|fit| fit.iter().filter(|it| is_open(it)).nth(needed - 1).is_some())
        };
        let mut avoided = unfit.flatten().filter(|(node, _)| is_open(node)).peekable();
        match avoided.peek() {
            Some(&(node, lacks)) if !partitions().any(has_enough) => {
                let (class, node) = (&self.class, quoted(node));
                let problem = format!("too few nodes are fit for class \"{class}\": {node}");
                Err(unmet(class, &problem, lacks))
            }
            _ => Ok(avoided.map(|(node, _)| node.clone()).collect()),
        }
    }
}

pub fn untrusted_node(class: &ClassName, node: &str, lacks: &[Requirement]) -> Reason {
    let problem = format!("class \"{class}\" may not run on node {}, which", quoted(node));
    unmet(class, &problem, lacks).with_kind(ReasonKind::UntrustedNode)
}

/// Ends the sentence that `problem` begins.
fn unmet(class: &ClassName, problem: &str, lacks: &[Requirement]) -> Reason {
    let lacks = listed(lacks.iter().map(|it| quoted(it.name())));
    let remedy =
        "try again with other nodes or later, or use sbatch, whose jobs wait for fit nodes";
    let wording = (format!("{problem} does not meet {lacks}"), remedy.into());
    Reason::of_class(class, "node_requires", wording)
}
