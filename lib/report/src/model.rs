//! The report as data. This is its JSON form, and what the page and the sheet are made from.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;
use sguard_audit_chain::Anchor;

use crate::Period;
use crate::access::{AgreementUse, ClassAccess, Residency};
use crate::exceptions::Exceptions;
use crate::governance::{GrantUse, Step, StoreUse};
use crate::incidents::{Availability, Incident};
use crate::jobs::{ClassUse, Day, Jobs};
use crate::outflow::Outflow;
use crate::trust::{Change, Trust};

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
    /// The steps of grants and of `sguard data`, and the commands that a role was refused.
    pub steps: Vec<Step>,
    pub stores: Vec<StoreUse>,
    pub trust: Trust,
    pub residency: Vec<Residency>,
    pub agreements: Vec<AgreementUse>,
    /// How often scratch was wiped, by method.
    pub wipes: BTreeMap<&'static str, u64>,
    pub incidents: Vec<Incident>,
    pub availability: Availability,
    pub policy_changes: Vec<Change>,
    pub commands: Vec<Commands>,
    pub checks: Vec<Checks>,
    pub controls: Vec<Control>,
    pub hosts: Vec<Anchor>,
    /// Only the CSV lists each job.
    #[serde(skip)]
    pub(crate) jobs: Jobs,
}

/// All but `records_verified` count only within the period.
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
pub struct Commands {
    pub user: String,
    pub command: String,
    pub count: u64,
}

/// The runs of `sguard doctor` on one host, with or without the canary.
#[derive(Default, Serialize)]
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
    /// `None` if the control is wholly the site's duty.
    pub evidence: Option<String>,
    /// The section of the page that holds the evidence.
    pub section: &'static str,
    pub site_duty: &'static str,
}
