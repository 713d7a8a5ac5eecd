//! All nodes together, as their drain reasons show them: each node's status, the limit on drained
//! nodes, and the spares.

use std::collections::BTreeMap;

use serde::Serialize;
use sguard_policy::HealthSettings;
use sguard_types::drain::{NodeState, QUARANTINED, SPARE, UNTIL_REPAIRED, WIPE_FAILED};
use strum::{EnumIter, IntoEnumIterator, IntoStaticStr};

use crate::fault::{Hold, MAY_PASS};

pub type Fleet = BTreeMap<String, NodeState>;
/// Each spare that is in service, with the node that it replaces.
pub type Assignments = BTreeMap<String, String>;

/// Ordered from the most to the least serious.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[derive(EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum NodeStatus {
    Quarantined,
    /// A wipe has failed.
    Dirty,
    /// The node has a fatal fault.
    Faulty,
    /// After a temporary fault, the node waits for an admin.
    Held,
    /// The node has a temporary fault.
    Passing,
    /// The node has start faults that leave it no job to run.
    Unfit,
    /// Down or drained, and not by sguard.
    Other,
    Spare,
    InService,
}

impl NodeStatus {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn of(state: &NodeState) -> Self {
        let of_entry = |entry: &String| match entry {
            _ if entry.starts_with(QUARANTINED) => Self::Quarantined,
            _ if entry.starts_with(WIPE_FAILED) => Self::Dirty,
            _ if entry == SPARE => Self::Spare,
            _ if entry.ends_with(MAY_PASS) => Self::Passing,
            _ if entry.ends_with(UNTIL_REPAIRED) => Self::Unfit,
            _ if Hold::iter().any(|hold| entry.ends_with(<&str>::from(hold))) => Self::Held,
            _ => Self::Faulty,
        };
        match state.parsed().entries.iter().map(of_entry).min() {
            Some(worst) if state.is_out() && state.reason.contains("sguard: ") => worst,
            _ if state.is_out() || state.is("down") => Self::Other,
            _ => Self::InService,
        }
    }

    /// Whether sguard has taken the node out of service for something that is wrong.
    pub fn is_fault(self) -> bool {
        self <= Self::Unfit
    }
}

/// What an admin should do about a node with this status and drain reason.
pub fn next_step(status: NodeStatus, reason: &str) -> String {
    let repairs = ["replace the GPU", "replace the DIMM", "inspect the GPU", "reboot the node"];
    let mut repairs = repairs.into_iter().chain(["reset the GPUs and switches", "reset the GPU"]);
    let repair = repairs.find(|repair| reason.contains(repair));
    String::from(match status {
        NodeStatus::Quarantined => "investigate, then run `sguard quarantine --release`",
        NodeStatus::Unfit | NodeStatus::Dirty if reason.ends_with(UNTIL_REPAIRED) => {
            "fix the cause; sguard-healthd then resumes the node"
        }
        NodeStatus::Dirty => "fix the cause, run `sguard wipe` there, then resume the node",
        NodeStatus::Passing if !reason.starts_with("sguard: ") => {
            "resume the node when the first part of its reason is over"
        }
        NodeStatus::Passing => {
            repair.unwrap_or("nothing; sguard resumes the node when the fault has cleared")
        }
        NodeStatus::Faulty | NodeStatus::Held => {
            return format!("{}, then resume the node", repair.unwrap_or("find and fix the cause"));
        }
        _ => "none",
    })
}

/// The circuit breaker behind `max_drained_percent`. A cooling failure or a broken check can hit
/// every node at once, so sguard limits how many nodes it drains for temporary faults.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Breaker {
    /// How many nodes temporary faults may drain.
    pub limit: usize,
    /// The nodes that are drained only for such faults: held nodes first, then the oldest drains.
    pub drained: Vec<String>,
}

impl Breaker {
    pub fn of(fleet: &Fleet, settings: &HealthSettings) -> Self {
        let counts = |(_, state): &(&String, &NodeState)| {
            let reason = state.parsed();
            matches!(NodeStatus::of(state), NodeStatus::Passing | NodeStatus::Held)
                && reason.foreign.is_none()
                && !reason.names(SPARE)
                && !reason.entries.iter().any(|entry| entry.ends_with(UNTIL_REPAIRED))
        };
        let mut drained = Vec::from_iter(fleet.iter().filter(counts));
        drained.sort_by_key(|(_, state)| (NodeStatus::of(state), state.since));
        Self {
            limit: (fleet.len() * settings.max_drained_percent as usize / 100).max(2),
            drained: drained.into_iter().map(|(node, _)| node.clone()).collect(),
        }
    }

    pub fn is_open(&self) -> bool {
        self.drained.len() >= self.limit
    }

    /// The nodes over the limit. Nodes that check the limit at the same moment can all pass it.
    pub fn excess(&self) -> &[String] {
        self.drained.get(self.limit..).unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SpareAction {
    /// Drain an unused spare.
    Park(String),
    /// Resume a spare in place of a faulty node.
    BringIn { spare: String, node: String },
    /// Resume a parked node that the policy does not list as a spare.
    Free(String),
}

/// Updates `assignments`, which must be stored before the actions are taken. They are safe to repeat.
pub fn plan_spares(
    fleet: &Fleet,
    spares: &[String],
    assignments: &mut Assignments,
    can_replace: impl Fn(&str, &str) -> bool,
) -> Vec<SpareAction> {
    let status = |node: &String| fleet.get(node).map(NodeStatus::of);
    let is_ready = |node: &String| {
        let is_up =
            |it: &NodeState| !["down", "not_responding", "maint"].iter().any(|flag| it.is(flag));
        status(node) == Some(NodeStatus::Spare)
            && fleet.get(node).is_some_and(|it| is_up(it) && !it.is_out_by_others())
    };
    // An admin may replace our reason with theirs, and the node is still out.
    let is_still_out = |node: &String| status(node).is_some_and(|it| it <= NodeStatus::Other);
    assignments.retain(|spare, node| spares.contains(spare) && is_still_out(node));

    let mut faulty =
        Vec::from_iter(fleet.iter().filter(|(_, it)| NodeStatus::of(it) < NodeStatus::Passing));
    faulty.sort_by_key(|(_, state)| state.since);
    for (node, _) in faulty {
        let was_unused = spares.contains(node) && !assignments.contains_key(node);
        if was_unused || assignments.values().any(|covered| covered == node) {
            continue;
        }
        let mut unused = spares.iter().filter(|spare| !assignments.contains_key(*spare));
        if let Some(spare) = unused.find(|spare| is_ready(spare) && can_replace(spare, node)) {
            assignments.insert(spare.clone(), node.clone());
        }
    }

    let is_in_service = |node: &String| status(node) == Some(NodeStatus::InService);
    let next = |name: String| match (assignments.get(&name).cloned(), spares.contains(&name)) {
        (Some(node), _) if is_ready(&name) => Some(SpareAction::BringIn { spare: name, node }),
        (None, true) if is_in_service(&name) => Some(SpareAction::Park(name)),
        (None, false) if is_ready(&name) => Some(SpareAction::Free(name)),
        _ => None,
    };
    fleet.keys().cloned().filter_map(next).collect()
}
