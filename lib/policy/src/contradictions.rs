//! Rules that each make sense, and together defeat their purpose.

use sguard_types::host_list::HostList;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Serialize;
use sguard_types::text::{listed, quoted};
use sguard_types::{ClassName, Isolation, Layout, SHELL_PARTITION};

use crate::class::Named;
use crate::{Class, NodeFault, Policy, rules};

const MOST_SHOWN_NODES: usize = 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Contradiction {
    /// The key to look at, such as `class.phi.reads`.
    pub rule: String,
    pub problem: String,
    pub remedy: String,
}

impl Contradiction {
    pub fn in_class(name: &ClassName, key: &str, problem: String, remedy: impl ToString) -> Self {
        let problem = format!("class \"{name}\" {problem}");
        Self { rule: format!("class.{name}.{key}"), problem, remedy: remedy.to_string() }
    }
}

fn shared_shell_node(layout: &Layout) -> Option<Contradiction> {
    let is_shared = |node: &&String| layout.nodes[*node].partitions.len() > 1;
    let node = quoted(layout.nodes_of(SHELL_PARTITION).find(is_shared)?);
    Some(Contradiction {
        rule: "shell.nodes".into(),
        problem: format!("shell node {node} is in another partition too, so no session uses it"),
        remedy: format!("leave it only in partition \"{SHELL_PARTITION}\""),
    })
}

/// Takes a class's key, the problem with it, and the remedy.
type Add<'a> = &'a mut dyn FnMut(&str, String, &str);

impl Policy {
    /// Without a layout, the checks of nodes are skipped.
    pub fn contradictions(&self, layout: Option<&Layout>) -> Vec<Contradiction> {
        let mut found = self.store_contradictions();
        found.extend(layout.and_then(shared_shell_node));
        for (name, class) in &self.classes {
            let add: Add = &mut |key, problem, remedy| {
                found.push(Contradiction::in_class(name, key, problem, remedy));
            };
            self.check_reads(class, add);
            self.check_regions(class, add);
            self.check_sharing((name, class), layout, add);
            if let Some(layout) = layout {
                self.check_nodes(class, layout, add);
            }
        }
        found
    }

    fn check_reads(&self, reader: &Class, add: Add) {
        let read = BTreeSet::from_iter(&reader.reads).into_iter();
        for (other, owner) in read.filter_map(|it| self.classes.get_key_value(it)) {
            let weaker = rules::all().filter(|rule| (rule.is_weaker)(reader, owner));
            let keys = listed(weaker.map(|rule| rule.key.replace("groups", "groups or users")));
            if !keys.is_empty() {
                let problem = format!("reads the stores of \"{other}\", and is weaker in {keys}");
                add("reads", problem, "make it as strict, or take that class out of `reads`");
            }
        }
    }

    fn check_regions(&self, class: &Class, add: Add) {
        let is_outside = |name: &&String| !class.allows_region(self.region_of(name));
        let outside = listed(class.partitions.iter().filter(is_outside));
        if !outside.is_empty() {
            let remedy =
                "give each its `region` in a table [partition.NAME], or take it out of the class";
            add("regions", format!("has partitions outside its regions: {outside}"), remedy);
        }
    }

    fn check_sharing(&self, (name, class): Named, layout: Option<&Layout>, add: Add) {
        if !class.sensitive || class.protections.excludes_others() {
            return;
        }
        let by_name = class.partitions.iter().filter_map(|name| self.index.partitions.get(name));
        let by_node = layout.into_iter().flat_map(|layout| {
            let nodes = class.partitions.iter().flat_map(|name| layout.nodes_of(name));
            let usable = nodes.filter(|node| self.node_fault(class, layout, node).is_none());
            usable.flat_map(|node| self.classes_on(layout, node))
        });
        let mut classes = by_name.flat_map(|classes| &classes.all).chain(by_node);
        if let Some(other) = classes.find(|other| *other != name) {
            let risk = format!("its jobs can run beside those of \"{other}\" on one node");
            let problem = format!("is sensitive, and {risk}");
            add("isolation", problem, "set isolation to \"user\", \"node\" or \"class\"");
        }
    }

    fn check_nodes(&self, class: &Class, layout: &Layout, add: Add) {
        let nodes = class.partitions.iter().flat_map(|name| layout.nodes_of(name));
        let faults = Vec::from_iter(nodes.map(|node| (node, self.node_fault(class, layout, node))));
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
        let named = class.nodes.iter().flat_map(HostList::names);
        let mut unknown = named.filter(|node| !layout.nodes.contains_key(node));
        // The others are not counted, as a range can have tens of thousands.
        let first = listed(BTreeSet::from_iter(unknown.by_ref().take(MOST_SHOWN_NODES)));
        if !first.is_empty() {
            let more = if unknown.next().is_some() { " and more" } else { "" };
            let problem = format!("names nodes that are in no partition: {first}{more}");
            add("nodes", problem, "fix the names");
        }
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
