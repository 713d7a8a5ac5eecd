//! The kinds of fault that a node looks for, and how each kind is handled.

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use Delay::{FewSeconds, Immediate, SlowdownSeconds, TwoSeconds};
use Grade::{Fatal, Passing, Warning};

/// A signal's name in the policy and in metrics is its variant's, in kebab case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[derive(IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Signal {
    GpuHot,
    GpuMemoryHot,
    Slowdown,
    Throttle,
    Ecc,
    EccRate,
    Sram,
    RepairPending,
    RepairFailed,
    Recovery,
    GpuLost,
    GpuMissing,
    GpuUnreadable,
    Nvlink,
    NvlinkErrors,
    Fabric,
    PcieWidth,
    PcieReplays,
    DriverLost,
    DriverHang,
    DriverMismatch,
    MemoryEcc,
    MemoryEccRate,
    CpuHot,
    Infiniband,
    Scratch,
    ScratchFull,
    Xid,
    Check,
}

impl Signal {
    pub fn all() -> impl Iterator<Item = Self> {
        Self::VARIANTS.iter().copied()
    }

    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn traits(self) -> Traits {
        use Signal::*;
        let row = |grade, delay| Traits {
            grade,
            delay,
            has_boot_grace: false,
            depends_on_load: true,
            counted_since_boot: None,
        };
        // For a link, a service or a disk, which comes up after the boot and fails without load too.
        let service =
            Traits { has_boot_grace: true, depends_on_load: false, ..row(Passing, FewSeconds) };
        match self {
            EccRate | NvlinkErrors | PcieReplays | MemoryEccRate | ScratchFull => {
                row(Warning, Immediate)
            }
            PcieWidth => row(Warning, FewSeconds),
            Throttle => row(Warning, SlowdownSeconds),
            DriverHang | Check => row(Passing, Immediate),
            DriverMismatch => Traits { depends_on_load: false, ..row(Passing, Immediate) },
            GpuHot | GpuMemoryHot | GpuUnreadable => row(Passing, FewSeconds),
            Slowdown | CpuHot => row(Passing, SlowdownSeconds),
            DriverLost | Fabric | Scratch => service,
            Infiniband => Traits { counted_since_boot: Some("IB down:"), ..service },
            Nvlink => Traits {
                depends_on_load: true,
                counted_since_boot: Some("NVLink down:"),
                ..service
            },
            Ecc | Sram | RepairPending | RepairFailed | Recovery | MemoryEcc | Xid => {
                row(Fatal, Immediate)
            }
            GpuLost => row(Fatal, TwoSeconds),
            GpuMissing => Traits { has_boot_grace: true, ..row(Fatal, TwoSeconds) },
        }
    }
}

/// How a signal is handled, unless the policy sets another [`Response`] for it.
#[derive(Clone, Copy, Debug)]
pub struct Traits {
    pub grade: Grade,
    pub delay: Delay,
    /// A healthy node shows the signal for a while after its boot.
    pub has_boot_grace: bool,
    /// The signal may vanish only because the drain has left the node idle.
    pub depends_on_load: bool,
    /// Set if the rule compares a count with the highest count since the boot, so that a reboot
    /// hides the fault. This text identifies the signal in a node's drain reason.
    pub counted_since_boot: Option<&'static str>,
}

/// How long a signal has to last before it counts as a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delay {
    Immediate,
    TwoSeconds,
    /// `poll_seconds`, but from 2 to 5 seconds.
    FewSeconds,
    /// `slowdown_seconds`.
    SlowdownSeconds,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Grade {
    Warning,
    /// A temporary fault. It drains the node within `max_drained_percent`, and can clear by itself.
    Passing,
    /// The node stays drained until an admin resumes it.
    Fatal,
}

impl Grade {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[derive(Display, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Response {
    Ignore,
    Warn,
    Drain,
}
