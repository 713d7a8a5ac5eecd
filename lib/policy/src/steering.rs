//! Keeps a job that has not started off the nodes that would send it back: those that lack what its
//! class requires, and those that have a start fault for it.

use std::collections::BTreeSet;

use sguard_types::text::quoted;
use sguard_types::{Access, ClassName, FaultyNodes, Layout, Scope};

use crate::{Class, Demand, Fitness, Policy, Reason, StoreUser};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// The nodes to add to the job's exclusions. A drained node needs no exclusion.
    pub avoided: BTreeSet<String>,
    pub wait: Option<Wait>,
}

/// Why a job has too few nodes left.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    pub problem: String,
    /// One of the unfit nodes is in service, so Slurm would start the job there.
    pub needs_hold: bool,
}

impl Policy {
    /// The scopes that a job falls in, as far as some node has a fault for them. `groups` gives the
    /// owner's groups, and is called only if a study has a fault.
    pub fn fault_scopes(
        &self,
        faulty: &FaultyNodes,
        (name, class): (&ClassName, &Class),
        (account, study): (Option<&str>, Option<&str>),
        groups: impl FnOnce() -> BTreeSet<String>,
    ) -> Vec<Scope> {
        let groups = std::cell::LazyCell::new(groups);
        let (mode, is_confined) = (class.mode, class.protections.confine);
        let job =
            || StoreUser { class: Some(name), mode, is_confined, account, groups: &groups, study };
        let applies = |scope: &&Scope| match scope {
            Scope::All => true,
            Scope::Class(faulty) => faulty == name,
            Scope::Study(store) => (self.stores.get(store).filter(|_| is_confined))
                .is_some_and(|store| self.access_to(&job(), store) >= Some(Access::Read)),
            Scope::Job(_) => false,
        };
        faulty.by_scope.keys().filter(applies).cloned().collect()
    }
}

/// Where one class's jobs can go.
#[derive(Clone, Copy)]
pub struct Steering<'a> {
    pub policy: &'a Policy,
    pub class: &'a Class,
    pub layout: &'a Layout,
    pub faulty: &'a FaultyNodes,
    /// `None` unless the class enforces `node_requires`.
    pub fitness: Option<&'a Fitness>,
}

impl Steering<'_> {
    /// For a job in `scopes`.
    pub fn plan(self, demand: Demand, scopes: &[Scope]) -> Plan {
        let mut avoided = match self.fitness.map(|it| it.nodes_to_avoid(demand)).transpose() {
            Ok(lacking) => lacking.unwrap_or_default(),
            Err(Reason { problem, .. }) => {
                return Plan { wait: Some(Wait { problem, needs_hold: true }), ..Plan::default() };
            }
        };
        let excluded = &(demand.excluded | &avoided);
        let wait =
            self.faulty_nodes(Demand { excluded, ..demand }, scopes).map(|it| avoided.extend(it));
        Plan { avoided, wait: wait.err() }
    }

    /// Those that are in service.
    fn faulty_nodes(self, demand: Demand, scopes: &[Scope]) -> Result<BTreeSet<String>, Wait> {
        let is_in_reach = |node: &&String| {
            let partitions = self.layout.nodes.get(*node).map(|facts| &facts.partitions);
            let is_own = |name| partitions.is_some_and(|all| all.contains(name));
            demand.partition.split(',').any(is_own) && self.is_open(node, demand)
        };
        let of_scopes = scopes.iter().filter_map(|scope| self.faulty.by_scope.get(scope));
        let faulty = BTreeSet::from_iter(of_scopes.flatten().filter(is_in_reach));
        let facts = |node: &String| self.faulty.by_name.get(node);
        let in_service = faulty.iter().filter(|it| facts(it).is_none_or(|it| !it.is_drained));
        let avoided = BTreeSet::from_iter(in_service.map(|&node| node.clone()));

        let has_enough = |partition| {
            let is_usable = |node: &&String| !faulty.contains(node) && self.is_open(node, demand);
            let mut usable = self.layout.nodes_of(partition).filter(is_usable);
            usable.nth(demand.count.max(1) as usize - 1).is_some()
        };
        let (lead, node) =
            match (demand.named.iter().find(|it| faulty.contains(it)), faulty.first()) {
                (Some(named), _) => ("", named),
                (None, Some(&first)) if !demand.partition.split(',').any(has_enough) => {
                    ("too few nodes can start the job; ", first)
                }
                _ => return Ok(avoided),
            };
        let cause = facts(node).map_or("", |it| &it.cause);
        let problem = format!("{lead}node {} {cause}", quoted(node));
        Err(Wait { problem, needs_hold: !avoided.is_empty() })
    }

    fn is_open(self, node: &str, demand: Demand) -> bool {
        !demand.excluded.contains(node)
            && self.policy.node_fault(self.class, self.layout, node).is_none()
    }
}
