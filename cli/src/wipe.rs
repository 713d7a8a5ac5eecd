//! `sguard wipe`: an admin finishes what an epilog could not. It never touches a job that is running.

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::json;
use sguard_incident::quarantine;
use sguard_slurm::Node;
use sguard_state::job_record::RecordFile;
use sguard_sys::invoker::admin;
use sguard_types::{JobId, Run};
use sguard_wipe::{By, abandon, deletion, finish, pending};

use crate::Output;

#[derive(clap::Args)]
pub struct Arguments {
    /// Give up on this job's wipe, as when its GPU has been taken out. The audit log records it
    #[arg(long, value_name = "JOB", requires = "reason")]
    abandon: Option<JobId>,
    /// Why, for the audit log
    #[arg(long, value_name = "TEXT", requires = "abandon", value_parser = crate::trail::some_text)]
    reason: Option<String>,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    run: Run,
    wiped: bool,
    abandoned: bool,
    message: String,
}

pub fn run(arguments: &Arguments, out: &mut Output) -> Result<bool> {
    sguard_access::caller::require_root()?;
    let node = Node::of_this_host()?
        .context("this host is no compute node; `sguard status` lists those to run it on")?;
    ensure!(
        !quarantine::is_on(),
        "{node} is quarantined, and a wipe would destroy evidence; first run `sguard quarantine --release {node}`"
    );
    let survey = pending::find(&node, |_| true)?;
    let given_up = arguments.abandon.zip(arguments.reason.as_ref());
    if let Some((job, _)) = given_up {
        let is_there = survey.runs.iter().any(|stored| stored.run.job == job);
        ensure!(is_there, "job {job} has left nothing on {node}; see `sguard status`");
    }
    let mut rows = Vec::new();
    for stored in survey.runs {
        // What can still be wiped is.
        let mut row = wipe(stored, &node);
        if let Some((_, reason)) = given_up.filter(|&(job, _)| job == stored.run.job && !row.wiped)
        {
            row.abandoned = abandon(stored, admin(), reason)?;
            row.wiped = !row.abandoned;
            row.message +=
                if row.wiped { "; then wiped" } else { "; given up, and on record as not wiped" };
        }
        rows.push(row);
    }
    let deleted = deletion::delete_all();
    let unanswered = survey.slurm_error.map(|error| error.to_string());
    let is_clean = unanswered.is_none() && rows.iter().all(|row| row.wiped || row.abandoned);

    if out.json {
        out.document(
            &json!({ "node": node.name(), "clean": is_clean, "jobs": rows, "error": unanswered }),
        )?;
    } else {
        rows.iter()
            .try_for_each(|row| out.line(format_args!("job {}: {}", row.run.job, row.message)))?;
        out.line(match unanswered {
            Some(error) => format!("sguard: cannot tell which of {node}'s jobs are over: {error}"),
            None if !is_clean => format!("sguard: {node} is still dirty; mend the cause, and run this again"),
            None if node.is_drained().unwrap_or(false) => format!(
                "sguard: {node} is clean; if that was all, run: scontrol update NodeName={node} State=RESUME"
            ),
            None => format!("sguard: {node} is clean"),
        })?;
    }
    deleted.context("unreadable remains are left")?;
    Ok(is_clean)
}

fn wipe(stored: RecordFile, node: &Node) -> Row {
    let (wiped, message) = match finish(stored, By::Admin) {
        Ok(receipt) => (true, receipt.unwrap_or("another process has just wiped it".into())),
        Err(cause) => {
            cause.drain(node);
            (false, format!("FAILED:{}", cause.detail))
        }
    };
    Row { run: stored.run, wiped, abandoned: false, message }
}
