//! Which nodes meet a class's `node_requires`, and which nodes a pending job has to avoid.

use std::collections::{BTreeMap, BTreeSet};

use sguard_types::text::{listed, quoted};
use sguard_types::{ClassName, Layout, Postures, Requirement, Requirements};

use crate::refusal::Kind;
use crate::{Class, Policy, Reason};

impl Policy {
    /// Every requirement that some class has.
    pub fn requirements(&self) -> Requirements {
        self.classes.values().flat_map(|class| &class.node_requires).copied().collect()
    }

    /// Sorts the nodes of `partitions`, except those that the class's other rules close to it.
    pub fn fitness<'a>(
        &self,
        (name, class): (&ClassName, &Class),
        partitions: impl IntoIterator<Item = &'a str>,
        layout: &Layout,
        postures: &Postures,
    ) -> Fitness {
        let mut fitness =
            Fitness { class: name.clone(), fit: BTreeMap::new(), unfit: BTreeMap::new() };
        for partition in partitions {
            let is_own = class.partitions.iter().any(|own| own == partition);
            let nodes = layout.partitions.get(partition).into_iter().flat_map(|it| &it.nodes);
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
    unmet(class, &problem, lacks).with_kind(Kind::UntrustedNode)
}

/// Ends the sentence that `problem` begins.
fn unmet(class: &ClassName, problem: &str, lacks: &[Requirement]) -> Reason {
    let lacks = listed(lacks.iter().map(|it| quoted(it.name())));
    let remedy =
        "try again with other nodes or later, or use sbatch, whose jobs wait for fit nodes";
    let wording = (format!("{problem} does not meet {lacks}"), remedy.into());
    Reason::of_class(class, "node_requires", wording)
}
