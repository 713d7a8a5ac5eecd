//! `sguard wipe`.

use anyhow::{Context, Result};
use serde_json::json;
use sguard_access::caller::require_root;
use sguard_types::JobId;
use sguard_wipe::admin_wipe;

use crate::health::this_node;
use crate::output::{Output, merged};
use crate::parse;

#[derive(clap::Args)]
#[command(after_help = "Run this as root on the node. Running jobs are left alone.")]
pub struct Arguments {
    /// Give up on this job's wipe if it fails again, for example because its GPU has been removed
    #[arg(long, value_name = "JOB", requires = "reason")]
    abandon: Option<JobId>,
    /// Why the wipe is given up, for the audit log
    #[arg(long, value_name = "TEXT", requires = "abandon", value_parser = parse::text)]
    reason: Option<String>,
}

pub fn run(Arguments { abandon, reason }: &Arguments, out: &mut Output) -> Result<bool> {
    require_root()?;
    let node = this_node()?;
    let report = admin_wipe::run(&node, abandon.zip(reason.as_deref()))?;
    let verdict = match &report.slurm_error {
        Some(error) => format!("cannot tell which of {node}'s jobs are over: {error}"),
        None if !report.clean => {
            format!("{node} is still dirty; fix the cause, and run this again")
        }
        None if !out.json && node.is_drained().unwrap_or(false) => format!(
            "{node} is clean; unless it has another fault, resume it: scontrol update NodeName={node} State=RESUME"
        ),
        None => format!("{node} is clean"),
    };
    let jobs = report.jobs.iter().map(|it| format!("job {}: {}", it.run.job, it.message));
    let lines = jobs.chain([format!("sguard: {verdict}")]);
    out.print(&merged(json!({ "node": node.name() }), &report), lines)?;
    report.deleted.context("some scratch is wiped and unreadable, but not yet deleted")?;
    Ok(report.clean)
}
