//! A node's parts, and how they differ from the baseline that an admin has recorded.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::path::Path;

use anyhow::{Result, bail};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sguard_audit::event::{Inventory, InventoryStep, PartChange};
use sguard_audit::{Event, Outcome, Record, Spool, admin};
use sguard_policy::HealthSettings;
use sguard_slurm::Node;
use sguard_slurm_config::SlurmConf;
use sguard_state::files::{self, Replace};
use sguard_state::format;
use sguard_state::paths::INVENTORY;
use sguard_types::text::{counted, printable};

use crate::{Gpus, kernel_file, read_gpus};

const GPU: &str = "gpu ";
/// How many changes an audit record's message names. The record's details have all of them.
const MOST_NAMED: usize = 6;

/// Each part's value by its name, such as `kernel` or `gpu 0000:3b:00 serial`.
pub type Parts = BTreeMap<String, String>;

pub struct Reading {
    pub parts: Parts,
    /// Why the GPUs could not be read, and so are missing from `parts`.
    pub unread: Option<String>,
}

impl Reading {
    pub fn take(gpus: &Gpus) -> Self {
        let firmware = |names: &[&str]| {
            let values = names.iter().map(|name| kernel_file(format!("/sys/class/dmi/id/{name}")));
            Vec::from_iter(values).join(" ")
        };
        let mut parts = vec![
            ("kernel".into(), kernel_file("/proc/sys/kernel/osrelease")),
            ("kernel build".into(), kernel_file("/proc/sys/kernel/version")),
            ("firmware".into(), firmware(&["bios_vendor", "bios_version", "bios_date"])),
            ("machine".into(), firmware(&["sys_vendor", "product_name", "product_serial"])),
            ("board".into(), firmware(&["board_name", "board_serial"])),
        ];
        if let Ok(Some(found)) = gpus {
            parts.push((format!("{GPU}driver"), found.driver.clone()));
            for it in found.devices.iter().cloned() {
                let name = |what| format!("{GPU}{} {what}", it.pci);
                parts.extend([(name("model"), it.model), (name("serial"), it.serial)]);
                parts.extend([(name("uuid"), it.uuid), (name("vbios"), it.vbios)]);
            }
        }
        let parts = parts.into_iter().map(|(name, value)| (name, printable(value.trim(), 100)));
        let parts = parts.filter(|(_, value)| !value.is_empty()).collect();
        Self { parts, unread: gpus.as_ref().err().cloned() }
    }
}

/// The parts that an admin has approved for this node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Baseline {
    pub recorded_at: Timestamp,
    pub parts: Parts,
    /// The differences from `parts` that were last written to the audit log.
    pub changes: Vec<PartChange>,
}

impl Baseline {
    /// The daemon and `sguard inventory` each hold this lock from `read` to `save`.
    pub fn lock() -> io::Result<File> {
        let file = files::open_or_create(&Path::new(INVENTORY).with_extension("lock"))?;
        file.lock().map(|()| file)
    }

    pub fn read() -> io::Result<Option<Self>> {
        Ok(format::INVENTORY.read(INVENTORY)?)
    }

    fn save(&self) -> io::Result<()> {
        format::INVENTORY.write(INVENTORY, self, Replace::DURABLE)
    }

    /// All differences from the baseline. GPUs that cannot be read keep their last known state.
    fn compare(&self, now: &Reading) -> Vec<PartChange> {
        let known = self.changes.iter().map(|change| &change.part);
        let names = BTreeSet::from_iter(self.parts.keys().chain(now.parts.keys()).chain(known));
        let change = |part: &String| {
            if now.unread.is_some() && part.starts_with(GPU) {
                return self.changes.iter().find(|known| known.part == *part).cloned();
            }
            let (was, is) = (self.parts.get(part).cloned(), now.parts.get(part).cloned());
            (was != is).then(|| PartChange { part: part.clone(), was, is })
        };
        names.into_iter().filter_map(change).collect()
    }

    /// Writes an audit record and saves the baseline, if the differences are not the recorded ones.
    pub fn follow(&mut self, now: &Reading, node: &Node) -> io::Result<()> {
        let changes = self.compare(now);
        if changes == self.changes {
            return Ok(());
        }
        let (step, message) = if changes.is_empty() {
            let step = InventoryStep::Restored { changes: Vec::new() };
            (step, format!("{node} matches its baseline again"))
        } else {
            let named = Vec::from_iter(changes.iter().take(MOST_NAMED).map(PartChange::to_string));
            let (count, named) = (counted(changes.len(), "change"), named.join("; "));
            let step = InventoryStep::Change { changes: changes.clone() };
            (step, format!("{node} has {count}: {named}"))
        };
        let event = Event::Inventory(Inventory { node: node.to_string(), step });
        let record = Record::new(event, Outcome::of(changes.is_empty()), message)?;
        Spool::of_root().append_durably(&record)?;
        self.changes = changes;
        self.save()
    }
}

/// A node's baseline, and how the node differs from it.
#[derive(Default, Serialize)]
pub struct NodeInventory {
    pub node: String,
    /// `None` for a node without a baseline.
    pub recorded_at: Option<Timestamp>,
    pub parts: Parts,
    pub changes: Vec<PartChange>,
}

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
) -> Result<Comparison> {
    let _lock = Baseline::lock()?;
    let now = Reading::take(&read_gpus(node, conf, health));
    let mut known = match Baseline::read() {
        Ok(known) => known,
        Err(_) if accept.is_some() => None,
        Err(error) => bail!("to record a new baseline, use --accept: {error}"),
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

fn record_baseline(node: &Node, now: &Reading, reason: Option<&str>) -> Result<Baseline> {
    if let Some(cause) = &now.unread {
        bail!("a baseline needs the GPUs, which cannot be read: {cause}");
    }
    let (parts, why) = (now.parts.clone(), reason.map(|it| format!(": {it}")).unwrap_or_default());
    let message = format!("{node} has a new baseline of {}{why}", counted(parts.len(), "part"));
    let step = InventoryStep::Baseline { parts: parts.clone(), reason: reason.map(String::from) };
    let event = Event::Inventory(Inventory { node: node.to_string(), step });
    admin::record_durably(event, Outcome::Success, message)?;
    let baseline = Baseline { recorded_at: Timestamp::now(), parts, changes: Vec::new() };
    baseline.save()?;
    Ok(baseline)
}

/// Each node as the audit log last describes it. `records` are in the order of their times.
pub fn from_log(
    conf: &SlurmConf,
    records: impl IntoIterator<Item = io::Result<Record>>,
) -> io::Result<Vec<NodeInventory>> {
    let mut nodes =
        BTreeMap::from_iter(conf.node_names().map(|node| (node, NodeInventory::default())));
    for record in records {
        let record = record?;
        let Event::Inventory(event) = record.event() else { continue };
        let inventory = nodes.entry(event.node.clone()).or_default();
        inventory.changes = event.changes().to_vec();
        if let InventoryStep::Baseline { parts, .. } = event.step {
            (inventory.parts, inventory.recorded_at) = (parts, Some(record.time));
        }
    }
    Ok(nodes.into_iter().map(|(node, inventory)| NodeInventory { node, ..inventory }).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(pairs: &[(&str, &str)]) -> Parts {
        pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
    }

    fn baseline() -> Baseline {
        let parts = parts(&[("kernel", "6.1"), ("gpu a uuid", "1")]);
        Baseline { recorded_at: Timestamp::now(), parts, changes: Vec::new() }
    }

    fn without_driver() -> Reading {
        Reading { parts: parts(&[("kernel", "6.1")]), unread: Some("no driver".into()) }
    }

    #[test]
    fn a_driver_that_does_not_answer_is_not_a_change() {
        assert_eq!(baseline().compare(&without_driver()), []);
    }

    #[test]
    fn a_driver_that_does_not_answer_does_not_hide_a_change() {
        let (mut baseline, parts) = (baseline(), parts(&[("kernel", "6.1"), ("gpu b uuid", "1")]));
        baseline.changes = baseline.compare(&Reading { parts, unread: None });
        let changes = baseline.compare(&without_driver());
        let expected = ["gpu a uuid was 1, and is absent", "gpu b uuid was absent, and is 1"];
        assert_eq!(Vec::from_iter(changes.iter().map(PartChange::to_string)), expected);
    }
}
