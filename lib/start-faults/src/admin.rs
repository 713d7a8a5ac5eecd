//! The start faults as `sguard health check` and `sguard doctor` find them.

use anyhow::Result;
use sguard_confine::stores::KnownStores;
use sguard_policy::Policy;
use sguard_slurm::Node;
use sguard_sys::mount_table::Mounts;
use sguard_sys::uptime;

use crate::{StartFaults, file, is_shown, probe, report};

/// Probes the node now, and adds the faults that jobs have met. It needs root, and changes nothing.
pub fn look(node: &Node, policy: Option<&Policy>) -> Result<StartFaults> {
    let mut faults = with_partitions(node);
    let probed = probe::run(policy, node.name(), &faults.partitions, &KnownStores::read())?;
    faults.set_probed(probed.faults, uptime());
    Ok(faults)
}

/// Like [`look`], but probes only the disks. The doctor has checks of its own for the rest.
pub fn look_at_disks(node: &Node, policy: &Policy) -> Result<StartFaults> {
    let mut faults = with_partitions(node);
    let found = probe::disks(Some(policy), node.name(), &faults.partitions, &Mounts::read()?)?;
    faults.set_probed(found, uptime());
    Ok(faults)
}

fn with_partitions(node: &Node) -> StartFaults {
    let mut faults = file::read();
    if faults.partitions.is_empty() {
        // Without them, the probe still finds the faults that concern every node.
        faults.partitions = node.state().map(|state| state.partitions).unwrap_or_default();
    }
    faults
}

/// Does one round of the daemon's work, on a node that runs no daemon.
pub fn look_and_report(node: &Node, policy: Option<&Policy>) -> Result<StartFaults> {
    let before = file::read();
    // After a boot, Slurm may still show the faults from before it.
    let state = before.partitions.is_empty().then(|| node.state()).transpose()?;
    let is_owed = state.as_ref().is_some_and(is_shown) || before.all().next().is_some();
    let partitions = state.map_or(before.partitions.clone(), |state| state.partitions);
    let probed = probe::run(policy, node.name(), &partitions, &KnownStores::read())?;
    probed.stores.save()?;
    let faults = file::update(|faults| {
        faults.partitions = partitions;
        faults.set_probed(probed.faults, uptime());
    })?;
    if is_owed || faults.all().next().is_some() || faults.scopes() != before.scopes() {
        report(node, policy)?.notices.iter().try_for_each(|notice| notice.record())?;
    }
    Ok(faults)
}
