//! `sguard doctor`: checks the settings on this host that sguard relies on, and gives a remedy for
//! each fault. The table in `checks/mod.rs` lists every check.

#![forbid(unsafe_code)]

pub mod canary;
mod checks;
mod deadline;
mod finding;
mod site;

use sguard_sys::mount_table::Mounts;
use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use anyhow::Result;
use sguard_audit::event::Doctor;
use sguard_audit::{Event, Outcome, admin};
use sguard_types::text::{counted, listed};

use self::checks::{CHECKS, Check};
use self::deadline::NO_ANSWER_REMEDY;
pub use self::deadline::record_in_time;
use self::finding::Findings;
pub use self::finding::{Finding, Level};
use self::site::Site;

/// How long a check runs alone. The next one then starts beside it, so that waits do not add up.
const HEAD_START: Duration = Duration::from_millis(250);

pub fn check_names() -> impl Iterator<Item = &'static str> {
    CHECKS.iter().map(Check::name)
}

/// Runs the checks named in `only`, or all if it is empty, and then the canary if it is given.
pub fn examine(only: &[&str], canary: Option<canary::Options>) -> Result<Vec<Finding>> {
    let mut found = Findings::for_check("slurm-conf");
    // slurmctld's unit runs this one check before slurmctld starts, so it must not wait for it.
    let asks_slurmctld = only != ["slurm-release"];
    let Some(mut site) = Site::read(asks_slurmctld, &mut found)? else { return Ok(found.all) };

    let chosen = CHECKS.iter().filter(|check| only.is_empty() || only.contains(&check.name()));
    let chosen = Vec::from_iter(chosen.filter(|check| check.is_for(&site)));
    let start = |check: &Check| {
        // The check before it may have triggered an automount.
        site.mounts = Mounts::read();
        let running = check.limit().start(|| check.findings(&site));
        running.wait(HEAD_START);
        (check.name(), running)
    };
    for (check, running) in Vec::from_iter(chosen.into_iter().map(start)) {
        let mut failure = Findings::for_check(check);
        let findings = failure.require(running.result::<Vec<Finding>>(), NO_ANSWER_REMEDY);
        found
            .all
            .extend(findings.unwrap_or(failure.all).into_iter().map(|it| Finding { check, ..it }));
    }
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
    let event = Event::Doctor(Doctor { canary, errors, warnings, passed });
    record_in_time(|| admin::record(event, outcome, message))
}
