//! `[audit]`, `[report]` and `[canary]`.

use jiff::SignedDuration;
use serde::Serialize;
use sguard_types::Mode;
use strum::{Display, IntoStaticStr, VariantArray};
use toml::de::DeValue;

use crate::Class;
use crate::syntax::{Section, defaults, value};

/// What becomes of new jobs while the audit log cannot take their records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Display, IntoStaticStr, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum WhenFull {
    RefuseSensitive,
    RefuseAll,
    Run,
}

impl WhenFull {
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
pub struct AuditSettings {
    pub when_full: WhenFull,
    /// `None` keeps records for ever.
    pub retention_days: Option<u32>,
    /// A host that has sent nothing for this long is silent.
    pub silent_seconds: u32,
}

impl AuditSettings {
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
}

impl Default for AuditSettings {
    fn default() -> Self {
        defaults(audit)
    }
}

pub fn audit(table: &mut Section) -> AuditSettings {
    AuditSettings {
        when_full: table.get("when_full", value::choice).unwrap_or(WhenFull::RefuseSensitive),
        silent_seconds: table.number("silent_seconds", 3..=604_800).unwrap_or(3600),
        retention_days: table.number("retention_days", 30..=36_500),
    }
}

/// The site's targets, which the report compares with its measurements.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct ReportSettings {
    pub repair_hours: u32,
    pub availability_percent: f64,
}

impl Default for ReportSettings {
    fn default() -> Self {
        defaults(report)
    }
}

pub fn report(table: &mut Section) -> ReportSettings {
    ReportSettings {
        repair_hours: table.number("repair_hours", 1..=8760).unwrap_or(72),
        availability_percent: table.get("availability_percent", percent).unwrap_or(99.0),
    }
}

fn percent(value: &DeValue) -> Result<f64, String> {
    let number = match value {
        DeValue::Integer(_) => Some(value::integer(value, 1..=100)?.into()),
        DeValue::Float(typed) => typed.as_str().parse::<f64>().ok(),
        _ => return Err(value::expected("a number like 99.5, without quotes", value)),
    };
    // A number below 1, such as 0.99, is likely meant as a fraction.
    let number = number.filter(|it| (1.0..=100.0).contains(it)).ok_or("must be from 1 to 100")?;
    Ok((number * 1000.0).round() / 1000.0)
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct CanarySettings {
    /// The user as whom `sguard doctor --canary` submits its jobs.
    pub user: Option<String>,
}

pub fn canary(table: &mut Section) -> CanarySettings {
    CanarySettings { user: table.get("user", value::remark).flatten() }
}
