//! `sguard doctor`: each check is a function that says what is wrong and what to do about it.

pub mod canary;
mod channels;
mod confinement;
mod controller;
mod exposure;
mod firewall;
mod node;
mod policy;
mod privacy;
pub mod release;
mod services;
mod slurm;
mod trust;

use std::collections::BTreeSet;
use std::fmt::Display;

use anyhow::Result;
use nix::unistd::{User, geteuid};
use serde::Serialize;
use serde_json::json;
use sguard_audit::{Action, Outcome};
use sguard_policy::{Policy, PolicyError};
use sguard_slurm::{Node, read_layout};
use sguard_slurm_config::SlurmConf;
use sguard_state::paths;
use sguard_types::Layout;

use crate::setup::is_here;
use crate::{Output, trail};

#[derive(clap::Args)]
pub struct Arguments {
    /// Exit with 1 on warnings too
    #[arg(long)]
    strict: bool,
    /// Only these checks. They do not go into the audit log
    #[arg(long, value_name = "CHECK", value_delimiter = ',', value_parser = check_name)]
    only: Vec<&'static str>,
    #[command(flatten)]
    canary: canary::Arguments,
}

const CHECKS: [&[Check]; 11] = [
    policy::CHECKS,
    slurm::CHECKS,
    release::CHECKS,
    privacy::CHECKS,
    services::CHECKS,
    controller::CHECKS,
    node::CHECKS,
    trust::CHECKS,
    confinement::CHECKS,
    channels::CHECKS,
    exposure::CHECKS,
];

fn check_name(typed: &str) -> Result<&'static str, String> {
    let names = CHECKS.into_iter().flatten().map(|check| check.name);
    let nearest = sguard_policy::nearest(typed, names).unwrap_or_default();
    (nearest == typed).then_some(nearest).ok_or_else(|| format!("the nearest check is {nearest}"))
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    Warning,
    Error,
}

#[derive(Serialize)]
struct Finding {
    level: Level,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    remedy: Option<String>,
}

fn error(message: impl Display, remedy: impl Display) -> Finding {
    Finding { level: Level::Error, message: message.to_string(), remedy: Some(remedy.to_string()) }
}

fn warning(message: impl Display, remedy: impl Display) -> Finding {
    Finding { level: Level::Warning, ..error(message, remedy) }
}

fn fine(message: impl Display) -> Finding {
    Finding { level: Level::Ok, message: message.to_string(), remedy: None }
}

/// What the checks look at.
struct Site {
    conf: SlurmConf,
    policy: Result<Policy, PolicyError>,
    /// Not asked for on a login host.
    layout: Option<Layout>,
    slurm_uid: Option<u32>,
    is_controller: bool,
    node: Option<Node>,
}

#[derive(Clone, Copy)]
enum Scope {
    Anywhere,
    /// The controller and the compute nodes: the hosts that need the policy.
    Servers,
    Controller,
    /// The controller that has the central log.
    Primary,
    Node,
}

struct Check {
    name: &'static str,
    scope: Scope,
    needs_root: bool,
    /// What holds if `run` finds nothing.
    sound: &'static str,
    run: fn(&Site) -> Vec<Finding>,
}

impl Check {
    fn findings(&self, site: &Site) -> Vec<Finding> {
        let applies = match self.scope {
            Scope::Anywhere => true,
            Scope::Servers => site.is_controller || site.node.is_some(),
            Scope::Controller => site.is_controller,
            Scope::Primary => {
                site.is_controller
                    && site.conf.controller_hosts().next().is_some_and(|it| is_here(it.0))
            }
            Scope::Node => site.node.is_some(),
        };
        if !applies {
            return Vec::new();
        }
        if self.needs_root && !geteuid().is_root() {
            return vec![warning("not checked", "run `sguard doctor` as root")];
        }
        let findings = (self.run)(site);
        if findings.is_empty() {
            return vec![fine(self.sound)];
        }
        findings
    }
}

#[derive(Serialize)]
struct Row {
    check: &'static str,
    #[serde(flatten)]
    finding: Finding,
}

fn examine(Arguments { only, canary, .. }: &Arguments) -> Result<Vec<Row>> {
    let conf = match SlurmConf::here() {
        Ok(conf) => conf,
        Err(cause) => {
            let finding = error(cause, "run this on a host of the cluster, or set SLURM_CONF");
            return Ok(vec![Row { check: "slurm-conf", finding }]);
        }
    };
    let (node, unplaced) = match Node::of_this_host() {
        Ok(node) => (node, None),
        Err(cause) => {
            (None, Some(Row { check: "slurm-conf", finding: error(cause, "mend slurm.conf") }))
        }
    };
    let is_controller = conf.is_controller(&sguard_sys::host_name()?);
    // That check runs before slurmctld starts, and must not wait for it.
    let needs_layout = (is_controller || node.is_some()) && *only != [release::NAME];
    let site = Site {
        layout: needs_layout.then(|| read_layout().ok()).flatten(),
        policy: sguard_policy_file::load(&paths::policy()),
        slurm_uid: User::from_name(conf.slurm_user())?.map(|user| user.uid.as_raw()),
        is_controller,
        node,
        conf,
    };
    let checks =
        CHECKS.into_iter().flatten().filter(|it| only.is_empty() || only.contains(&it.name));
    let rows = checks.flat_map(|check| {
        check.findings(&site).into_iter().map(|finding| Row { check: check.name, finding })
    });
    let mut rows = Vec::from_iter(unplaced.into_iter().chain(rows));
    if canary.canary {
        rows.extend(canary::rows(&site, canary));
    }
    Ok(rows)
}

/// By the checks' names, as a finding can quote what a user has named.
fn record(rows: &[Row], with_canary: bool) -> std::io::Result<()> {
    let at = |level| {
        BTreeSet::from_iter(
            rows.iter().filter(|row| row.finding.level == level).map(|row| row.check),
        )
    };
    let (errors, warnings) = (at(Level::Error), at(Level::Warning));
    let passed = &(&at(Level::Ok) - &errors) - &warnings;
    let mut message = format!("{} check(s) passed and {} warned", passed.len(), warnings.len());
    if !errors.is_empty() {
        message += &format!("; failed: {}", sguard_types::text::listed(&errors));
    }
    let outcome = if errors.is_empty() { Outcome::Success } else { Outcome::Failure };
    let details =
        json!({ "canary": with_canary, "errors": errors, "warnings": warnings, "passed": passed });
    trail::append(Action::Doctor, outcome, message, details)
}

pub fn run(arguments: &Arguments, out: &mut Output) -> Result<bool> {
    let rows = examine(arguments)?;
    if let Some(Err(error)) =
        arguments.only.is_empty().then(|| record(&rows, arguments.canary.canary))
    {
        eprintln!("sguard: these results are not in the audit log: {error}");
    }
    let count = |level| rows.iter().filter(|row| row.finding.level == level).count();
    let (errors, warnings) = (count(Level::Error), count(Level::Warning));
    if out.json {
        out.document(&json!({ "errors": errors, "warnings": warnings, "findings": rows }))?;
    } else {
        for Row { check, finding } in &rows {
            let level = match finding.level {
                Level::Ok => "ok",
                Level::Warning => "warning",
                Level::Error => "ERROR",
            };
            out.line(format_args!("{level:<8}{check:<19}{}", finding.message))?;
            finding
                .remedy
                .iter()
                .try_for_each(|remedy| out.line(format_args!("{:<27}-> {remedy}", "")))?;
        }
        out.line(format_args!("sguard: {errors} error(s), {warnings} warning(s)"))?;
    }
    Ok(errors == 0 && !(arguments.strict && warnings > 0))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::CHECKS;

    #[test]
    fn a_name_picks_one_check() {
        let mut seen = HashSet::new();
        for check in CHECKS.into_iter().flatten() {
            assert!(seen.insert(check.name), "two checks are named {}", check.name);
        }
    }
}
