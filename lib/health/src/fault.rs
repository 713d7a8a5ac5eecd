//! Findings, and the faults that they become.

use serde::{Deserialize, Serialize};
use sguard_policy::{Delay, Grade, HealthSettings, Response, Signal};
use sguard_types::Mode;
use sguard_types::drain::Reason;
use strum::{EnumIter, IntoStaticStr};

/// By how many degrees a temperature has to fall below its limit for the fault to clear.
const COOLING: i64 = 5;

/// In a drain reason, this tag or that of a [`Hold`] ends the entry of each temporary fault. The
/// limit `max_drained_percent` counts the nodes that have only such entries.
pub(crate) const MAY_PASS: &str = " [may pass]";

/// Where a finding came from. Only the same source can show that the fault has gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Driver,
    Gpus,
    Host,
    Check(String),
    /// An event in the kernel's log. No later reading shows that an event is over.
    Log,
}

/// Something that one reading shows to be wrong.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub signal: Signal,
    /// Short and the same each time, such as `GPU0 hot`. Drain reasons are matched by prefix, so no
    /// name may be another name followed by a space.
    pub name: String,
    /// Follows `name` directly. Must hold nothing that a user or a site's program wrote.
    pub detail: String,
    /// The number of the affected GPU.
    pub gpu: Option<u32>,
    pub response: Response,
    /// The value is within its limit, but too near the limit to clear a fault.
    #[serde(skip)]
    pub lingers: bool,
}

impl Finding {
    pub fn new(signal: Signal, name: impl Into<String>, detail: impl Into<String>) -> Self {
        let is_warning = signal.traits().grade == Grade::Warning;
        let response = if is_warning { Response::Warn } else { Response::Drain };
        let (name, detail) = (name.into(), detail.into());
        Self { signal, name, detail, gpu: None, response, lingers: false }
    }

    /// `None` if the part is well below its temperature limit.
    pub(crate) fn of_heat(signal: Signal, name: &str, celsius: i64, limit: i64) -> Option<Self> {
        (celsius > limit - COOLING).then(|| {
            let detail = format!(" {celsius}C: overheating, the temperature limit is {limit}C");
            Self { lingers: celsius < limit, ..Self::new(signal, name, detail) }
        })
    }

    pub fn grade(&self) -> Grade {
        match (self.response, self.signal.traits().grade) {
            (Response::Drain, Grade::Fatal) => Grade::Fatal,
            (Response::Drain, _) => Grade::Passing,
            _ => Grade::Warning,
        }
    }

    /// How long the finding has to last before it counts.
    pub(crate) fn seconds_needed(&self, settings: &HealthSettings) -> u32 {
        match self.signal.traits().delay {
            Delay::Immediate => 0,
            Delay::TwoSeconds => 2,
            Delay::FewSeconds => settings.poll_seconds.clamp(2, 5),
            Delay::SlowdownSeconds => settings.slowdown_seconds,
        }
    }
}

/// Why a node stays drained after a temporary fault has cleared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, EnumIter, IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
pub enum Hold {
    /// The fault appeared while jobs ran, so an idle node proves nothing.
    #[strum(serialize = " [held: seen under load]")]
    UnderLoad,
    /// The node has used up `max_returns`.
    #[strum(serialize = " [held: keeps coming back]")]
    Recurring,
    /// The node has rebooted, and so has forgotten how many links it should have.
    #[strum(serialize = " [held: check it after the reboot]")]
    Unverified,
}

/// Whether Slurm has drained the node for a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum DrainStatus {
    NotYet,
    /// slurmctld did not answer.
    Failed,
    /// `max_drained_percent` is reached.
    Blocked,
    /// Somebody else has drained the node, and may not know of the fault.
    Hidden,
    /// The node's drain reason names the fault, so an admin who resumes the node has seen it.
    Shown,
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
    /// Until the fault is raised: milliseconds present, minus milliseconds absent.
    pub(crate) lasted: u64,
    pub(crate) looked_at: u64,
    /// The fault has lasted long enough to count.
    pub is_raised: bool,
    pub(crate) absent_since: Option<u64>,
    pub hold: Option<Hold>,
    #[serde(rename = "told")]
    pub drain_status: DrainStatus,
    /// The event has recurred since Slurm was last asked.
    pub(crate) is_renewed: bool,
    pub(crate) renewed_at: u64,
    /// The fault has been recorded as a warning, or as one that would drain under enforcement.
    pub(crate) is_announced: bool,
    /// The jobs that had the GPU have been requeued, or their owners notified.
    pub(crate) is_followed_up: bool,
}

impl Fault {
    /// Whether the fault makes the node unhealthy.
    pub fn is_serious(&self) -> bool {
        self.is_raised && self.finding.grade() != Grade::Warning
    }

    pub fn drains(&self, settings: &HealthSettings) -> bool {
        self.is_serious() && settings.mode == Mode::Enforce
    }

    /// Whether the last reading still showed the fault. Never true for an event.
    pub fn is_live(&self) -> bool {
        self.absent_since.is_none()
    }

    /// Whether the fault can be dropped once the node is back in service. No reading shows that an
    /// event is over, so an event is dropped only if an admin could have seen it.
    pub fn ends_with_resume(&self) -> bool {
        let is_known = match self.drain_status {
            DrainStatus::Shown | DrainStatus::Blocked => true,
            DrainStatus::Hidden => self.source != Source::Log,
            DrainStatus::NotYet | DrainStatus::Failed => false,
        };
        is_known && !self.is_live() && !self.is_renewed
    }

    /// The earliest uptime at which the fault can have begun.
    pub fn earliest(&self, settings: &HealthSettings) -> u64 {
        let unseen = if self.source == Source::Log { 0 } else { settings.poll_seconds };
        self.first_seen.saturating_sub(1000 * u64::from(unseen))
    }

    pub(crate) fn tag(&self) -> &'static str {
        let is_passing = self.finding.grade() == Grade::Passing;
        if is_passing { self.hold.map_or(MAY_PASS, Into::into) } else { "" }
    }

    /// The fault's entry in the node's drain reason.
    pub fn entry(&self) -> String {
        Reason::entry(&self.finding.name, &self.finding.detail) + self.tag()
    }
}
