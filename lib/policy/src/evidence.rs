//! The settings of the audit log, the report and the canary.

use std::fmt;

use jiff::SignedDuration;
use serde::{Serialize, Serializer};
use sguard_types::Mode;
use strum::{IntoStaticStr, VariantArray};

use crate::Class;

/// What becomes of new jobs while the audit log cannot take their records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[derive(IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum WhenFull {
    RefuseSensitive,
    RefuseAll,
    Run,
}

impl WhenFull {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// `mode` is the job's own: observe mode refuses nothing.
    pub fn refuses(self, class: Option<&Class>, mode: Mode) -> bool {
        mode == Mode::Enforce
            && match self {
                Self::RefuseSensitive => class.is_some_and(|class| class.sensitive),
                Self::RefuseAll => true,
                Self::Run => false,
            }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct AuditSettings {
    pub when_full: WhenFull,
    /// `None` keeps records for ever.
    pub retention_days: Option<u32>,
    /// A host that has sent nothing for this long is silent.
    pub silent_seconds: u32,
}

impl AuditSettings {
    pub const DEFAULT: Self =
        Self { when_full: WhenFull::RefuseSensitive, retention_days: None, silent_seconds: 3600 };

    pub fn retention(&self) -> Option<SignedDuration> {
        self.retention_days.map(|days| SignedDuration::from_hours(24 * i64::from(days)))
    }

    pub fn silence(&self) -> SignedDuration {
        SignedDuration::from_secs(self.silent_seconds.into())
    }

    /// Two in a row may be late before a host counts as silent.
    pub fn heartbeat(&self) -> SignedDuration {
        self.silence() / 3
    }
}

impl Default for AuditSettings {
    fn default() -> Self {
        Self::DEFAULT
    }
}

/// In thousandths of a percent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Percent(pub(crate) u32);

impl Percent {
    pub fn get(self) -> f64 {
        f64::from(self.0) / 1000.0
    }
}

impl Serialize for Percent {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.get())
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}

/// The site's targets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ReportSettings {
    pub repair_hours: u32,
    pub availability_percent: Percent,
}

impl Default for ReportSettings {
    fn default() -> Self {
        Self { repair_hours: 72, availability_percent: Percent(99_000) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CanarySettings {
    /// Whose jobs `sguard doctor --canary` submits.
    pub user: Option<String>,
}
