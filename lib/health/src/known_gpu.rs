//! The GPUs that a node has had since its boot. The driver's own numbers shift when a GPU vanishes.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KnownGpu {
    /// As `nvidia-smi` had it when the GPU was first seen.
    pub number: u32,
    pub uuid: String,
    pub pci: Option<String>,
    pub minor: Option<u32>,
    pub(crate) most_nvlinks: u32,
}
