//! What a class can require of a node itself, and which nodes that leaves to a job.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use sguard_types::{ClassName, Layout, Mode, Postures, Requirement, Requirements, SiteCommand};

use crate::{Class, Policy, Reason};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PostureSettings {
    /// Versions in lower case, as are `vbios`.
    pub drivers: Vec<String>,
    pub vbios: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct AttestationSettings {
    pub command: SiteCommand,
    pub every_seconds: u32,
    pub valid_seconds: u32,
    pub timeout_seconds: u32,
}

impl AttestationSettings {
    /// Slurm works out a node's boot anew at each registration, in whole seconds.
    pub const BOOT_SLACK: SignedDuration = SignedDuration::from_secs(2);

    /// Whether a pass of a run that began `at` still counts.
    pub fn trusts(&self, at: Timestamp, booted_at: Option<Timestamp>, now: Timestamp) -> bool {
        (0..self.valid_seconds.into()).contains(&now.duration_since(at).as_secs())
            && booted_at.is_some_and(|boot| at.duration_since(boot) > Self::BOOT_SLACK)
    }
}

impl Class {
    /// Whether its jobs are kept to the nodes that meet its requirements.
    pub fn enforces_node_requirements(&self) -> bool {
        self.mode == Mode::Enforce && !self.node_requires.is_empty()
    }

    /// Those of its requirements that a node does not meet.
    pub fn unmet_by(&self, met: Option<&Requirements>) -> Vec<Requirement> {
        let is_met = |it: &Requirement| met.is_some_and(|met| met.contains(it));
        self.node_requires.iter().copied().filter(|it| !is_met(it)).collect()
    }
}

impl Policy {
    /// What any class requires.
    pub fn requirements(&self) -> Requirements {
        self.classes.values().flat_map(|class| &class.node_requires).copied().collect()
    }

    /// Among the nodes of `partitions` that the class's other rules leave to it.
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
    /// One, or several with commas between them.
    pub partition: &'a str,
    pub count: u64,
    pub named: &'a [String],
    /// By its owner, or by the class's other rules.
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

    /// The further nodes to keep the job off, or why it has to wait.
    pub fn nodes_to_avoid(&self, demand: Demand) -> Result<BTreeSet<String>, Reason> {
        let partitions = || demand.partition.split(',');
        let unfit = partitions().filter_map(|name| self.unfit.get(name));
        let class = || self.class.clone();
        for node in demand.named {
            if let Some(lacks) = unfit.clone().find_map(|nodes| nodes.get(node)).cloned() {
                return Err(Reason::UntrustedNode { class: class(), node: node.clone(), lacks });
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
                let (node, lacks) = (node.clone(), lacks.clone());
                Err(Reason::TooFewTrustedNodes { class: class(), node, lacks })
            }
            _ => Ok(avoided.map(|(node, _)| node.clone()).collect()),
        }
    }
}
