//! The report as data. This is its JSON form, and what the page and the sheet are made from.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;
use sguard_audit_chain::Anchor;

use crate::exceptions::Exceptions;
use crate::governance::{GrantUse, Step, StoreUse};
use crate::jobs::Jobs;
use crate::outflow::Outflow;
use crate::trust::Trust;

/// `until` is not part of it.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Period {
    pub from: Timestamp,
    pub until: Timestamp,
}

impl Period {
    pub fn contains(&self, time: Timestamp) -> bool {
        (self.from..self.until).contains(&time)
    }

    /// The part of it that lies between these two.
    pub(crate) fn clip(&self, from: Timestamp, until: Timestamp) -> Option<Self> {
        Some(Self { from: self.from.max(from), until: self.until.min(until) })
            .filter(|it| it.from < it.until)
    }

    pub(crate) fn seconds(&self) -> f64 {
        self.until.duration_since(self.from).as_secs_f64()
    }
}

#[derive(Serialize)]
pub struct Report {
    pub version: u32,
    pub cluster: Option<String>,
    pub period: Period,
    pub generated_at: Timestamp,
    /// The digest of today's policy, which the access review and the targets come from.
    pub policy: Option<String>,
    #[serde(flatten)]
    pub exceptions: Exceptions,
    pub accounting_compared: bool,
    pub not_checked: Vec<String>,
    pub totals: Totals,
    pub classes: Vec<ClassUse>,
    pub days: Vec<Day>,
    pub refusals: Vec<Refusal>,
    pub outflows: Vec<Outflow>,
    pub access: Vec<ClassAccess>,
    pub grants: Vec<GrantUse>,
    /// Today's members, by the role's group.
    pub roles: BTreeMap<String, BTreeSet<String>>,
    /// Of grants and of data, and the commands that a role was refused.
    pub steps: Vec<Step>,
    pub stores: Vec<StoreUse>,
    pub trust: Trust,
    pub residency: Vec<Residency>,
    pub agreements: Vec<AgreementUse>,
    /// By the receipts' own names for the methods.
    pub wipes: BTreeMap<String, u64>,
    pub incidents: Vec<Incident>,
    pub availability: Availability,
    pub policy_changes: Vec<Event>,
    pub commands: Vec<Commands>,
    pub checks: Vec<Checks>,
    pub controls: Vec<Control>,
    pub hosts: Vec<Anchor>,
    /// Only the sheet lists them.
    #[serde(skip)]
    pub(crate) jobs: Jobs,
}

/// Within the period, but for the first.
#[derive(Default, Serialize)]
pub struct Totals {
    pub records_verified: u64,
    pub records: u64,
    pub admitted: u64,
    pub refused: u64,
    pub held: u64,
    pub jobs: u64,
    pub sensitive_jobs: u64,
    pub confined_jobs: u64,
    pub receipts: u64,
    pub gpus_wiped: u64,
    pub denied_packets: u64,
    pub files_recorded: u64,
    pub overrides: u64,
}

#[derive(Default, Serialize)]
pub struct ClassUse {
    pub class: String,
    pub sensitive: bool,
    pub jobs: u64,
    pub users: usize,
    pub node_hours: f64,
    pub stores: Vec<String>,
}

/// Or as many days from it on as it takes to keep their number within a chart.
#[derive(Serialize)]
pub struct Day {
    pub from: Timestamp,
    pub sensitive: u64,
    pub other: u64,
}

#[derive(Serialize)]
pub struct Refusal {
    /// A key of the policy.
    pub rule: String,
    pub refused: u64,
    /// Let through by observe mode.
    pub observed: u64,
    pub users: usize,
    pub example: String,
}

#[derive(Serialize)]
pub struct ClassAccess {
    pub class: String,
    pub rule: String,
    pub users: Vec<UserAccess>,
}

#[derive(Serialize)]
pub struct UserAccess {
    pub user: String,
    /// Today; `None` if that is unknown.
    pub may_use: Option<bool>,
    pub jobs: u64,
    pub last_start: Option<Timestamp>,
}

#[derive(Serialize)]
pub struct Residency {
    pub class: String,
    pub partition: String,
    pub region: String,
    /// Today; `None` for any.
    pub allowed_regions: Option<Vec<String>>,
    pub jobs: u64,
}

#[derive(Serialize)]
pub struct AgreementUse {
    pub class: String,
    pub id: String,
    pub expires: Timestamp,
    pub state: &'static str,
    pub jobs: u64,
}

#[derive(Serialize)]
pub struct Incident {
    pub node: String,
    pub cause: String,
    pub drained_at: Timestamp,
    /// From the first reading that showed the fault to the drain.
    pub seconds_to_detect: Option<f64>,
    /// `None` if it was still out at the period's end.
    pub returned_at: Option<Timestamp>,
    pub seconds_out: f64,
    pub past_target: bool,
}

#[derive(Serialize)]
pub struct Availability {
    pub nodes: usize,
    pub node_hours: f64,
    pub hours_out: f64,
    /// `None` if the log covers none of the period.
    pub percent: Option<f64>,
    pub target_percent: f64,
    pub repair_target_hours: u32,
}

#[derive(Serialize)]
pub struct Event {
    pub time: Timestamp,
    pub host: String,
    pub text: String,
}

#[derive(Serialize)]
pub struct Commands {
    pub user: String,
    pub command: String,
    pub count: u64,
}

/// The runs of `sguard doctor` on one host, with or without the canary.
#[derive(Serialize)]
pub struct Checks {
    pub host: String,
    pub canary: bool,
    pub runs: u64,
    pub failed: u64,
    pub last_time: Timestamp,
    pub last_result: String,
}

#[derive(Serialize)]
pub struct Control {
    pub topic: &'static str,
    pub nist_800_53: &'static str,
    pub nist_800_171: &'static str,
    pub hipaa: &'static str,
    pub soc_2: &'static str,
    /// `None` where all of it is the site's duty.
    pub evidence: Option<String>,
    /// The part of the page that holds it.
    pub section: &'static str,
    pub site_duty: &'static str,
}
