//! `sguard doctor`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use sguard_doctor::{Finding, Level, canary};
use sguard_types::text::counted;

use crate::Output;

#[derive(clap::Args)]
pub struct Arguments {
    /// Exit with 1 on warnings too
    #[arg(long)]
    strict: bool,
    /// Run only these checks, and leave the result out of the audit log
    #[arg(long, value_name = "CHECK", value_delimiter = ',', value_parser = check_name)]
    only: Vec<&'static str>,
    /// On the controller: also prove refusal, confinement and the wipe with real jobs
    #[arg(long)]
    canary: bool,
    /// The owner of the canary's jobs [default: `user` under [canary] in the policy]
    #[arg(long, value_name = "USER", env = "SGUARD_CANARY_USER")]
    canary_user: Option<String>,
    /// How long each canary job may wait for a node, and then for its wipe receipt
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = crate::parse::short_duration)]
    canary_wait: Duration,
}

fn check_name(typed: &str) -> Result<&'static str, String> {
    let nearest = sguard_policy::nearest(typed, sguard_doctor::check_names()).unwrap_or_default();
    (nearest == typed).then_some(nearest).ok_or_else(|| format!("the nearest check is {nearest}"))
}

pub fn run(arguments: &Arguments, out: &mut Output) -> Result<bool> {
    let Arguments { strict, only, canary, canary_user, canary_wait } = arguments;
    let options = canary::Options { user: canary_user.as_deref(), wait: *canary_wait };
    let findings = sguard_doctor::examine(only, canary.then_some(options))?;
    if only.is_empty()
        && let Err(error) = sguard_doctor::record(&findings, *canary)
    {
        eprintln!("sguard: these results are not in the audit log: {error}");
    }
    let count = |level| findings.iter().filter(|it| it.level == level).count();
    let (errors, warnings) = (count(Level::Error), count(Level::Warning));
    let mut lines = Vec::new();
    for Finding { check, level, message, remedy } in &findings {
        let level = match level {
            Level::Ok => "ok",
            Level::Warning => "warning",
            Level::Error => "ERROR",
        };
        lines.push(format!("{level:<8}{check:<19}{message}"));
        lines.extend(remedy.iter().map(|remedy| format!("{:<27}-> {remedy}", "")));
    }
    lines.push(format!("sguard: {}, {}", counted(errors, "error"), counted(warnings, "warning")));
    out.print(&json!({ "errors": errors, "warnings": warnings, "findings": findings }), lines)?;
    Ok(errors == 0 && !(*strict && warnings > 0))
}

/// `sguard canary-probe`, the hidden command that a canary job runs.
pub fn probe(port: u16, stores: &[PathBuf], out: &mut Output) -> Result<bool> {
    out.line(serde_json::to_string(&canary::probe::run(port, stores)?)?)?;
    Ok(true)
}
