//! What `sguard inventory` does: compares this node with its baseline, or sums up all nodes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;
use sguard_audit::event::{Inventory, InventoryStep, PartChange};
use sguard_audit::{Event, Outcome, Record, admin};
use sguard_policy::HealthSettings;
use sguard_slurm::Node;
use sguard_slurm_config::SlurmConf;
use sguard_types::text::counted;

use crate::inventory::{Baseline, Parts, Reading};
use crate::{Error, read_gpus};

/// A node's baseline, and how the node differs from it.
#[derive(Default, Serialize)]
pub struct NodeInventory {
    pub node: String,
    /// `None` for a node without a baseline.
    pub recorded_at: Option<Timestamp>,
    pub parts: Parts,
    pub changes: Vec<PartChange>,
}

/// The result of comparing this node with its baseline.
#[derive(Serialize)]
pub struct Comparison {
    #[serde(flatten)]
    pub inventory: NodeInventory,
    pub recorded_now: bool,
    /// Why the GPUs could not be compared.
    pub gpus_unread: Option<String>,
}

/// Records a new baseline if the node has none, or if `accept` gives a reason to replace it.
pub fn compare_this_node(
    node: &Node,
    conf: &SlurmConf,
    health: &HealthSettings,
    accept: Option<&str>,
) -> Result<Comparison, Error> {
    let _lock = Baseline::lock()?;
    let now = Reading::take(&read_gpus(node, conf, health));
    let mut known = match Baseline::read() {
        Err(_) if accept.is_some() => None,
        known => known.map_err(Error::UnreadableBaseline)?,
    };
    // The changes go into the audit log even if they are about to be accepted.
    known.iter_mut().try_for_each(|baseline| baseline.follow(&now, node))?;
    let (Baseline { recorded_at, parts, changes }, recorded_now) = match known {
        Some(baseline) if accept.is_none() => (baseline, false),
        _ => (record_baseline(node, &now, accept)?, true),
    };
    let inventory =
        NodeInventory { node: node.to_string(), recorded_at: Some(recorded_at), parts, changes };
    Ok(Comparison { inventory, recorded_now, gpus_unread: now.unread })
}

fn record_baseline(node: &Node, now: &Reading, reason: Option<&str>) -> Result<Baseline, Error> {
    if let Some(cause) = &now.unread {
        return Err(Error::GpusUnread(cause.clone()));
    }
    let why = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
    let message = format!("{node} has a new baseline of {}{why}", counted(now.parts.len(), "part"));
    let step =
        InventoryStep::Baseline { parts: now.parts.clone(), reason: reason.map(String::from) };
    let event = Event::Inventory(Inventory { node: node.to_string(), step });
    admin::record(event, Outcome::Success, message)?;
    let baseline = Baseline::new(now.parts.clone());
    baseline.save()?;
    Ok(baseline)
}

/// Each node as the audit log last describes it. `records` are in the order of their times.
pub fn from_log(conf: &SlurmConf, records: impl IntoIterator<Item = Record>) -> Vec<NodeInventory> {
    let mut nodes =
        BTreeMap::from_iter(conf.node_names().map(|node| (node, NodeInventory::default())));
    for record in records {
        let Event::Inventory(event) = record.event() else { continue };
        let inventory = nodes.entry(event.node.clone()).or_default();
        inventory.changes = event.changes().to_vec();
        if let InventoryStep::Baseline { parts, .. } = event.step {
            (inventory.parts, inventory.recorded_at) = (parts, Some(record.time));
        }
    }
    nodes.into_iter().map(|(node, inventory)| NodeInventory { node, ..inventory }).collect()
}
