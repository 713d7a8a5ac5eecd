//! The kinds of fault that a node looks for, by their names in the policy and in metrics.

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

macro_rules! signals {
    ($($variant:ident = $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum Signal {
            $(#[serde(rename = $name)] $variant,)*
        }

        impl Signal {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

signals! {
    GpuHot = "gpu-hot",
    GpuMemoryHot = "gpu-memory-hot",
    Slowdown = "slowdown",
    Throttle = "throttle",
    Ecc = "ecc",
    EccRate = "ecc-rate",
    Sram = "sram",
    RepairPending = "repair-pending",
    RepairFailed = "repair-failed",
    Recovery = "recovery",
    GpuLost = "gpu-lost",
    GpuMissing = "gpu-missing",
    GpuUnreadable = "gpu-unreadable",
    Nvlink = "nvlink",
    NvlinkErrors = "nvlink-errors",
    Fabric = "fabric",
    PcieWidth = "pcie-width",
    PcieReplays = "pcie-replays",
    DriverLost = "driver-lost",
    DriverHang = "driver-hang",
    DriverMismatch = "driver-mismatch",
    MemoryEcc = "memory-ecc",
    MemoryEccRate = "memory-ecc-rate",
    CpuHot = "cpu-hot",
    Infiniband = "infiniband",
    Scratch = "scratch",
    ScratchFull = "scratch-full",
    Xid = "xid",
    Check = "check",
}

/// What a node does about a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[derive(IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Response {
    Ignore,
    Warn,
    Drain,
}

impl Response {
    pub fn name(self) -> &'static str {
        self.into()
    }
}
