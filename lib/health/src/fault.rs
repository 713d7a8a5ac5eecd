//! A fault, and what its kind means for the node.

use serde::{Deserialize, Serialize};
use sguard_policy::{HealthSettings, Response, Signal};
use sguard_types::drain::Reason;
use strum::IntoStaticStr;

/// These end the entry of a fault that needs no service. The breaker counts nodes that have no other.
pub(crate) const MAY_PASS: &str = " [may pass]";
pub(crate) const UNVERIFIED: &str = " [held: check it after the reboot]";
pub(crate) const HELD: [(Hold, &str); 3] = [
    (Hold::UnderLoad, " [held: seen under load]"),
    (Hold::Recurring, " [held: keeps coming back]"),
    (Hold::Unverified, UNVERIFIED),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Grade {
    Warning,
    /// It drains, within the breaker's limit, and can clear by itself.
    Passing,
    /// It drains until an admin returns the node.
    Fatal,
}

impl Grade {
    pub fn name(self) -> &'static str {
        self.into()
    }

    fn by_default(signal: Signal) -> Self {
        use Signal::*;
        match signal {
            Throttle | EccRate | NvlinkErrors | PcieWidth | PcieReplays | MemoryEccRate
            | ScratchFull => Self::Warning,
            GpuHot | GpuMemoryHot | Slowdown | GpuUnreadable | Nvlink | Fabric | DriverLost
            | DriverHang | DriverMismatch | CpuHot | Infiniband | Scratch | Check => Self::Passing,
            Ecc | Sram | RepairPending | RepairFailed | Recovery | GpuLost | GpuMissing
            | MemoryEcc | Xid => Self::Fatal,
        }
    }
}

/// Whose next look can show that a fault has gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Driver,
    Gpus,
    Host,
    Check(String),
    /// Nobody's: it was an event.
    Log,
}

/// What one look shows to be wrong.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub signal: Signal,
    /// Short and the same each time, such as `GPU0 hot`. None begins with another and a space.
    pub name: String,
    /// Follows `name` directly. It holds nothing that a user or a site's program wrote.
    pub detail: String,
    /// The number of the GPU that has it.
    pub gpu: Option<u32>,
    pub response: Response,
    /// It is back within its limit, but too near it to count as gone.
    #[serde(skip)]
    pub(crate) lingers: bool,
}

impl Finding {
    pub fn new(signal: Signal, name: impl Into<String>, detail: impl Into<String>) -> Self {
        let response = match Grade::by_default(signal) {
            Grade::Warning => Response::Warn,
            _ => Response::Drain,
        };
        let (name, detail) = (name.into(), detail.into());
        Self { signal, name, detail, gpu: None, response, lingers: false }
    }

    pub fn grade(&self) -> Grade {
        match (self.response, Grade::by_default(self.signal)) {
            (Response::Drain, Grade::Fatal) => Grade::Fatal,
            (Response::Drain, _) => Grade::Passing,
            _ => Grade::Warning,
        }
    }

    /// How long it has to last before it counts.
    pub(crate) fn seconds_needed(&self, settings: &HealthSettings) -> u32 {
        use Signal::*;
        match self.signal {
            Slowdown | Throttle | CpuHot => settings.slowdown_seconds,
            GpuHot | GpuMemoryHot | GpuUnreadable | Nvlink | Fabric | DriverLost | Infiniband
            | Scratch | PcieWidth => settings.poll_seconds.clamp(2, 5),
            GpuLost | GpuMissing => 2,
            _ => 0,
        }
    }

    /// Whether a healthy node has it for a while after its boot.
    pub(crate) fn has_grace(&self) -> bool {
        use Signal::*;
        matches!(self.signal, DriverLost | GpuMissing | Nvlink | Fabric | Infiniband | Scratch)
    }

    /// Whether it may have gone only because the drain left the node idle.
    pub(crate) fn hides_when_idle(&self) -> bool {
        use Signal::*;
        !matches!(self.signal, DriverLost | DriverMismatch | Fabric | Infiniband | Scratch)
    }
}

/// Why a passing fault keeps the node drained once it has cleared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Hold {
    UnderLoad,
    Recurring,
    /// The node knew how many links it should have only until its reboot.
    Unverified,
}

/// How far a fault has got with Slurm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[derive(IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum DrainStatus {
    NotYet,
    /// slurmctld did not answer.
    Failed,
    /// By the breaker.
    Blocked,
    /// Somebody else has drained the node, and may not know of the fault.
    Hidden,
    /// In the node's reason, so that an admin who resumes the node means it.
    Shown,
}

impl DrainStatus {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    #[serde(flatten)]
    pub finding: Finding,
    pub(crate) source: Source,
    /// In milliseconds since the boot, as is `absent_since`.
    pub first_seen: u64,
    /// The same moment in seconds since 1970.
    pub since: i64,
    /// Until it is raised: the milliseconds that it has been there, less those that it has not.
    pub(crate) lasted: u64,
    pub(crate) looked_at: u64,
    /// It has lasted long enough to count.
    pub is_raised: bool,
    pub(crate) absent_since: Option<u64>,
    pub hold: Option<Hold>,
    #[serde(rename = "told")]
    pub drain_status: DrainStatus,
    /// An event has come again since Slurm was last asked.
    pub(crate) is_renewed: bool,
    pub(crate) renewed_at: u64,
    /// As a warning, or as what would drain.
    pub(crate) is_announced: bool,
    /// The jobs that had its GPU have been seen to.
    pub(crate) is_followed_up: bool,
}

impl Fault {
    /// Whether the last look still showed it. An event never does.
    pub fn is_live(&self) -> bool {
        self.absent_since.is_none()
    }

    /// Whether a node that is in service is rid of it. Nothing shows that an event is over, so an
    /// admin must have seen that.
    pub fn ends_with_resume(&self) -> bool {
        let is_known = match self.drain_status {
            DrainStatus::Shown | DrainStatus::Blocked => true,
            DrainStatus::Hidden => self.source != Source::Log,
            DrainStatus::NotYet | DrainStatus::Failed => false,
        };
        is_known && !self.is_live() && !self.is_renewed
    }

    /// The earliest uptime at which it can have struck.
    pub fn earliest(&self, settings: &HealthSettings) -> u64 {
        let unseen = if self.source == Source::Log { 0 } else { settings.poll_seconds };
        self.first_seen.saturating_sub(1000 * u64::from(unseen))
    }

    pub fn text(&self) -> String {
        format!("{}{}", self.finding.name, self.finding.detail)
    }

    pub(crate) fn tag(&self) -> &'static str {
        let held = HELD.iter().find(|(hold, _)| Some(*hold) == self.hold);
        match self.finding.grade() {
            Grade::Passing => held.map_or(MAY_PASS, |(_, tag)| tag),
            _ => "",
        }
    }

    /// As it stands in the node's reason.
    pub fn entry(&self) -> String {
        Reason::entry(&self.finding.name, &self.finding.detail) + self.tag()
    }
}
