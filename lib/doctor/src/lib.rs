//! `sguard doctor`: checks the settings on this host that sguard relies on, and gives a remedy for
//! each fault. The table in `checks/mod.rs` lists every check.

#![forbid(unsafe_code)]

pub mod canary;
mod checks;
mod finding;
mod site;

use std::collections::BTreeSet;
use std::io;

use anyhow::Result;
use sguard_audit::event::Doctor;
use sguard_audit::{Event, Outcome, admin};
use sguard_slurm::Node;
use sguard_slurm_config::SlurmConf;
use sguard_types::text::{counted, listed};

use self::checks::{CHECKS, Check};
use self::finding::Findings;
pub use self::finding::{Finding, Level};
use self::site::Site;

pub fn check_names() -> impl Iterator<Item = &'static str> {
    CHECKS.iter().map(Check::name)
}

/// Runs the checks named in `only`, or all if it is empty, and then the canary if it is given.
pub fn examine(only: &[&str], canary: Option<canary::Options>) -> Result<Vec<Finding>> {
    let mut found = Findings::for_check("slurm-conf");
    let remedy = "run this on a host of the cluster, or set SLURM_CONF";
    let Some(conf) = found.require(SlurmConf::here(), remedy) else { return Ok(found.all) };
    let node = found.require(Node::of_this_host(), "correct slurm.conf").flatten();
    // slurmctld's unit runs this one check before slurmctld starts, so it must not wait for it.
    let asks_slurmctld = only != ["slurm-release"];
    let site = Site::read(conf, node, asks_slurmctld)?;

    let chosen = CHECKS.iter().filter(|check| only.is_empty() || only.contains(&check.name()));
    found.all.extend(chosen.flat_map(|check| check.findings(&site)));
    found.all.extend(canary.into_iter().flat_map(|options| canary::run(&site, options)));
    Ok(found.all)
}

/// Writes the result to the audit log. It holds only the checks' names, because a finding can
/// quote a name that a user has chosen.
pub fn record(findings: &[Finding], canary: bool) -> io::Result<()> {
    let checks_with = |level| {
        BTreeSet::from_iter(findings.iter().filter(|it| it.level == level).map(|it| it.check))
    };
    let (errors, warnings) = (checks_with(Level::Error), checks_with(Level::Warning));
    let passed = &(&checks_with(Level::Ok) - &errors) - &warnings;
    let mut message =
        format!("{} passed and {} warned", counted(passed.len(), "check"), warnings.len());
    if !errors.is_empty() {
        message += &format!("; failed: {}", listed(&errors));
    }
    let outcome = Outcome::of(errors.is_empty());
    let [errors, warnings, passed] =
        [errors, warnings, passed].map(|names| names.into_iter().map(String::from).collect());
    admin::record(Event::Doctor(Doctor { canary, errors, warnings, passed }), outcome, message)
}
