//! `[audit]`, `[report]` and `[canary]`.

use std::fmt;

use jiff::SignedDuration;
use serde::{Serialize, Serializer};
use sguard_types::Mode;
use strum::{IntoStaticStr, VariantArray};
use toml::de::DeValue;

use crate::Class;
use crate::syntax::{Section, value};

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

    /// `mode` is the job's mode. Observe mode refuses nothing.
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

    /// How often an idle host sends a record. A host counts as silent after missing two in a row.
    pub fn heartbeat(&self) -> SignedDuration {
        self.silence() / 3
    }

    pub(crate) fn read(table: &mut Section) -> Self {
        let default = Self::default();
        Self {
            when_full: table.get("when_full", value::choice).unwrap_or(default.when_full),
            silent_seconds: table
                .number("silent_seconds", 3..=604_800)
                .unwrap_or(default.silent_seconds),
            retention_days: table.number("retention_days", 30..=36_500),
        }
    }
}

impl Default for AuditSettings {
    fn default() -> Self {
        Self::DEFAULT
    }
}

/// In thousandths of a percent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Percent(u32);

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

/// The site's targets, which the report compares with its measurements.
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

impl ReportSettings {
    pub(crate) fn read(table: &mut Section) -> Self {
        let repair = table.number("repair_hours", 1..=8760);
        let availability = table.get("availability_percent", percent);
        let default = Self::default();
        Self {
            repair_hours: repair.unwrap_or(default.repair_hours),
            availability_percent: availability.unwrap_or(default.availability_percent),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CanarySettings {
    /// The user as whom `sguard doctor --canary` submits its jobs.
    pub user: Option<String>,
}

impl CanarySettings {
    pub(crate) fn read(table: &mut Section) -> Self {
        Self { user: table.get("user", value::remark).flatten() }
    }
}

fn percent(value: &DeValue) -> Result<Percent, String> {
    let number = match value {
        DeValue::Integer(_) => Some(value::integer(value, 1..=100)?.into()),
        DeValue::Float(typed) => typed.as_str().parse::<f64>().ok(),
        _ => return Err(value::expected("a number like 99.5, without quotes", value)),
    };
    // A number below 1, such as 0.99, is likely meant as a fraction.
    let number = number.filter(|it| (1.0..=100.0).contains(it)).ok_or("must be from 1 to 100")?;
    Ok(Percent((number * 1000.0).round() as u32))
}
