//! Rules that each make sense, and together defeat their purpose.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use sguard_types::text::{listed, quoted};
use sguard_types::{ClassName, Isolation, Layout};

use crate::{Class, NodeFault, Policy, rules};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Contradiction {
    /// The key to look at, such as `class.phi.reads`.
    pub rule: String,
    pub problem: String,
    pub remedy: String,
}

impl Contradiction {
    pub fn in_class(
        name: &ClassName,
        key: &str,
        problem: String,
        remedy: impl Into<String>,
    ) -> Self {
        let (rule, problem) =
            (format!("class.{name}.{key}"), format!("class \"{name}\" {problem}"));
        Self { rule, problem, remedy: remedy.into() }
    }
}

impl Policy {
    /// Without a layout, the checks of nodes are skipped.
    pub fn contradictions(&self, layout: Option<&Layout>) -> Vec<Contradiction> {
        let mut found = self.store_contradictions();
        for (name, class) in &self.classes {
            found.extend(
                class.reads.iter().filter_map(|other| self.weak_reader(name, class, other)),
            );
            found.extend(self.partitions_outside_regions(name, class));
            found.extend(self.accidental_sharing(name, class, layout));
            found.extend(
                layout.into_iter().flat_map(|layout| self.unfit_nodes(name, class, layout)),
            );
        }
        found
    }

    fn weak_reader(
        &self,
        name: &ClassName,
        reader: &Class,
        other: &ClassName,
    ) -> Option<Contradiction> {
        let owner = self.classes.get(other)?;
        let weaker = rules::all().filter(|rule| (rule.is_weaker)(reader, owner));
        let weaker =
            Vec::from_iter(weaker.map(|rule| rule.key.replace("groups", "groups or users")));
        (!weaker.is_empty()).then(|| {
            let problem =
                format!("reads the stores of \"{other}\", and is weaker in {}", listed(weaker));
            let remedy = "make it as strict, or take that class out of `reads`";
            Contradiction::in_class(name, "reads", problem, remedy)
        })
    }

    fn partitions_outside_regions(&self, name: &ClassName, class: &Class) -> Option<Contradiction> {
        let outside: Vec<_> = class
            .partitions
            .iter()
            .filter(|name| !class.allows_region(self.region_of(name)))
            .collect();
        (!outside.is_empty()).then(|| {
            let problem = format!("has partitions outside its regions: {}", listed(outside));
            let remedy =
                "give each its `region` in a table [partition.NAME], or take it out of the class";
            Contradiction::in_class(name, "regions", problem, remedy)
        })
    }

    fn accidental_sharing(
        &self,
        name: &ClassName,
        class: &Class,
        layout: Option<&Layout>,
    ) -> Option<Contradiction> {
        if !class.sensitive || class.protections.excludes_others() {
            return None;
        }
        let by_name =
            class.partitions.iter().filter_map(|name| self.classes_by_partition.get(name));
        let by_node = layout.into_iter().flat_map(|layout| {
            let usable = nodes_of(class, layout)
                .filter(|node| self.node_fault(class, layout, node).is_none());
            usable.flat_map(|node| self.classes_on(layout, node))
        });
        let other =
            by_name.flat_map(|classes| &classes.all).chain(by_node).find(|other| *other != name)?;
        let problem =
            format!("is sensitive, and its jobs can run beside those of \"{other}\" on one node");
        let remedy = "set isolation to \"node\" or \"class\"";
        Some(Contradiction::in_class(name, "isolation", problem, remedy))
    }

    fn unfit_nodes(&self, name: &ClassName, class: &Class, layout: &Layout) -> Vec<Contradiction> {
        let mut found = Vec::new();
        let mut add =
            |key, problem, remedy| found.push(Contradiction::in_class(name, key, problem, remedy));
        let faults: Vec<_> = nodes_of(class, layout)
            .map(|node| (node, self.node_fault(class, layout, node)))
            .collect();
        let general =
            faults.iter().find(|(_, fault)| matches!(fault, Some(NodeFault::General { .. })));
        if let Some((node, Some(fault))) = general {
            let remedy = "take the node out of one partition, or name it in the class's `nodes` if that is meant";
            add("partitions", format!("is kept off node {}, which {fault}", quoted(node)), remedy);
        } else if let Some((node, Some(fault))) = faults.first()
            && faults.iter().all(|(_, fault)| fault.is_some())
        {
            let problem = format!("has no node that it may use: {} {fault}", quoted(node));
            let remedy = "fix the name (letter case matters), or the nodes in slurm.conf";
            add(fault.key(), problem, remedy);
        }
        let has_gpus = |node: &String| layout.nodes.get(node).is_some_and(|facts| facts.gpus > 0);
        if class.max_gpus == Some(0)
            && class.protections.isolation == Isolation::Node
            && !faults.is_empty()
            && faults.iter().all(|(node, _)| has_gpus(node))
        {
            let problem = "allows no GPU, and takes whole nodes that all have one".into();
            add("max_gpus", problem, "give it nodes without GPUs, or raise the limit");
        }
        let unknown: Vec<_> =
            class.nodes.iter().flatten().filter(|node| !layout.nodes.contains_key(*node)).collect();
        if !unknown.is_empty() {
            let problem = format!("names nodes that are in no partition: {}", listed(unknown));
            add("nodes", problem, "fix the names");
        }
        found
    }

    pub fn store_contradictions(&self) -> Vec<Contradiction> {
        let mut store_at = BTreeMap::<&Path, Vec<_>>::new();
        self.stores.iter().for_each(|entry| store_at.entry(&entry.1.path).or_default().push(entry));
        let mut found = Vec::new();
        for (name, store) in &self.stores {
            let Some(class) = self.classes.get(&store.class) else { continue };
            let mut add = |key: &str, problem: String, remedy: &str| {
                let problem =
                    format!("store {} of class \"{}\" {problem}", quoted(name), store.class);
                let rule = format!("store.{name}.{key}");
                found.push(Contradiction { rule, problem, remedy: remedy.into() });
            };
            if !class.allows_region(store.region.as_deref()) {
                let problem = "is not in one of the class's regions".into();
                add("region", problem, "give it its `region`, or move it");
            }
            let foreign = |account: &&String| {
                self.class_of_account(account).is_some_and(|other| {
                    *other != store.class && !self.classes[other].reads.contains(&store.class)
                })
            };
            if let Some(account) = store.members.accounts.iter().flatten().find(foreign) {
                let problem =
                    format!("names account {}, whose class cannot use it", quoted(account));
                add("accounts", problem, "take the account out, or fix the store's class");
            }
            let mut outer = store.path.ancestors().filter_map(|dir| store_at.get(dir)).flatten();
            if let Some((outer_name, outer)) = outer.find(|(_, outer)| outer.class != store.class) {
                let (outer, class) = (quoted(outer_name), &outer.class);
                let problem = format!("lies inside store {outer} of class \"{class}\"");
                add("path", problem, "move one of them, so that a file has one class");
            }
        }
        found
    }
}

fn nodes_of<'l>(class: &Class, layout: &'l Layout) -> impl Iterator<Item = &'l String> {
    class
        .partitions
        .iter()
        .filter_map(|name| layout.partitions.get(name))
        .flat_map(|partition| &partition.nodes)
}
