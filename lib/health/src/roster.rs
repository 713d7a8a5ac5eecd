//! The GPUs that a node has had since its boot. The driver's numbers shift when one vanishes.

use serde::{Deserialize, Serialize};

use crate::Reading;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KnownGpu {
    /// As `nvidia-smi` had it when the GPU was first seen.
    pub number: u32,
    pub uuid: String,
    pub pci: Option<String>,
    pub minor: Option<u32>,
    pub(crate) most_nvlinks: u32,
}

/// Finds the GPU that the driver lists at `index`, or adds it.
pub(crate) fn enrol<'r>(roster: &'r mut Vec<KnownGpu>, index: u32, gpu: &Reading) -> &'r KnownGpu {
    let at = roster.iter().position(|known| known.uuid == gpu.uuid).unwrap_or_else(|| {
        // Another GPU in the same slot has been taken out.
        roster.retain(|known| known.pci.is_none() || known.pci != gpu.pci);
        let is_free = |number: &u32| roster.iter().all(|known| known.number != *number);
        let number = (index..).find(is_free).unwrap_or(index);
        let uuid = gpu.uuid.clone();
        roster.push(KnownGpu { number, uuid, pci: None, minor: None, most_nvlinks: 0 });
        roster.len() - 1
    });
    let known = &mut roster[at];
    known.minor = gpu.minor.or(known.minor);
    if gpu.pci.is_some() {
        known.pci.clone_from(&gpu.pci);
    }
    known.most_nvlinks = known.most_nvlinks.max(gpu.active_nvlinks.unwrap_or(0));
    known
}
