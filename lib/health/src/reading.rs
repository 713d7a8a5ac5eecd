//! What the rules go by. A signal that a node does not have is `None`: not zero, and not a fault.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Each GPU's reading, in the driver's order; or why the driver did not even list them.
pub type Sample = Result<Vec<Result<Reading, Failure>>, Failure>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Failure {
    /// The GPU is off the bus, or takes no work until it is reset.
    Lost(String),
    /// The library is of another version than the kernel's module.
    Mismatch,
    Other(String),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lost(why) | Self::Other(why) => f.write_str(why),
            Self::Mismatch => f.write_str("NVML does not match the loaded driver"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reading {
    pub uuid: String,
    pub model: String,
    /// As the kernel's log has it, such as `0000:3b:00`.
    pub pci: Option<String>,
    /// The N of `/dev/nvidiaN`.
    pub minor: Option<u32>,
    pub is_mig: bool,
    /// The first signal that the GPU has and did not give.
    pub failed: Option<String>,

    pub celsius: Option<u32>,
    pub slowdown_celsius: Option<u32>,
    /// From Ada on: the degrees that are left until it slows down.
    pub headroom: Option<i64>,
    pub memory_celsius: Option<u32>,
    pub memory_max_celsius: Option<u32>,
    /// NVML's bits for why the clocks are low.
    pub slowdown_reasons: Option<u64>,
    pub thermal_nanoseconds: Option<u64>,

    /// These three count since the driver was loaded or the GPU reset.
    pub uncorrectable_ecc: Option<u64>,
    pub uncorrectable_in_dram: Option<u64>,
    pub corrected_ecc: Option<u64>,
    pub lifetime_uncorrectable: Option<u64>,
    pub lifetime_corrected: Option<u64>,
    pub is_sram_worn_out: Option<bool>,
    /// For corrected errors, then for uncorrectable ones.
    pub remapped_rows: [Option<u64>; 2],
    pub is_remap_pending: Option<bool>,
    pub has_remap_failed: Option<bool>,
    /// Likewise, before Ampere.
    pub retired_pages: [Option<u64>; 2],
    pub is_retirement_pending: Option<bool>,
    pub recovery_action: Option<u64>,

    pub active_nvlinks: Option<u32>,
    /// CRC of flits, CRC of data, replays, recoveries.
    pub nvlink_errors: [Option<u64>; 4],
    pub fabric: Option<Fabric>,
    pub pcie_width: Option<u32>,
    pub max_pcie_width: Option<u32>,
    pub pcie_replays: Option<u64>,

    pub busy_percent: Option<u32>,
    pub used_bytes: Option<u64>,
    pub milliwatts: Option<u32>,
    pub sm_megahertz: Option<u32>,
}

impl Reading {
    /// `None` for a GPU that does not tell, as in MIG mode.
    pub fn is_busy(&self) -> Option<bool> {
        self.busy_percent.map(|percent| percent > 0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fabric {
    Starting,
    Joined,
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostReading {
    /// Since the boot, over all memory controllers.
    pub uncorrectable_ecc: Option<u64>,
    pub corrected_ecc: Option<u64>,
    /// Each package's temperature, and its limit.
    pub cpu_celsius: Vec<(u32, u32)>,
    /// Each port, such as `mlx5_0/1`, and whether it is active.
    pub infiniband: Vec<(String, bool)>,
    pub scratch: Option<ScratchDisk>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ScratchDisk {
    Writable { free_percent: u64 },
    Failing(String),
}
