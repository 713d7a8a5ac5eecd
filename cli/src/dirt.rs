//! `sguard status` for an admin: what is dirty on this node or, on another host, which nodes are.

use anyhow::Result;
use serde::Serialize;
use serde_json::json;
use sguard_host::job_record::Stored;
use sguard_host::remains;
use sguard_policy::ClassName;
use sguard_policy::text::printable;
use sguard_slurm::{Node, Run};
use sguard_wipe::dirt;

use crate::Output;

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    run: Run,
    class: Option<ClassName>,
    scratch: Option<std::path::PathBuf>,
    gpus: Vec<String>,
    /// `running`, `failed`, or `waiting` if no epilog came or it was killed.
    wipe: &'static str,
    failure: Option<String>,
}

impl Row {
    fn of(stored: Stored) -> Self {
        let (record, failure) = (stored.read().ok().flatten(), dirt::failure(stored.run));
        let record = record.as_ref();
        Self {
            run: stored.run,
            class: record.and_then(|it| it.class.clone()),
            scratch: record.and_then(|it| Some(it.scratch.as_ref()?.for_job().into())),
            gpus: record.and_then(|it| Some(it.gpu_wipe.clone()?.uuids)).unwrap_or_default(),
            wipe: match failure {
                _ if stored.is_being_cleaned() => "running",
                Some(_) => "failed",
                None => "waiting",
            },
            failure,
        }
    }
}

pub fn run(out: &mut Output) -> Result<bool> {
    let Some(node) = Node::of_this_host()? else { return in_cluster(out) };
    let survey = dirt::survey(&node, |_| true)?;
    let (rows, remains) = (Vec::from_iter(survey.over.into_iter().map(Row::of)), remains::list()?);
    let unanswered = survey.unanswered.map(|error| error.to_string());
    let is_clean = rows.is_empty() && unanswered.is_none();
    if out.json {
        out.document(&json!({
            "node": node.name(), "clean": is_clean, "dirty": rows, "remains": remains, "error": unanswered,
        }))?;
        return Ok(is_clean);
    }
    out.line(match (&rows[..], unanswered) {
        ([], None) => format!("sguard: {node} is clean"),
        (_, None) => format!("sguard: {node} is dirty; `sguard wipe` finishes the clean-up"),
        (_, Some(error)) => format!("sguard: cannot tell which of {node}'s jobs are over: {error}"),
    })?;
    for Row { run, class, wipe, failure, .. } in &rows {
        let class = class.as_ref().map(|name| format!(" (class \"{name}\")")).unwrap_or_default();
        let why = failure.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
        out.line(format_args!("  job {}{class}: wipe {wipe}{why}", run.job))?;
    }
    for path in remains {
        out.line(format_args!("  unreadable, and still to be deleted: {}", path.display()))?;
    }
    Ok(is_clean)
}

fn in_cluster(out: &mut Output) -> Result<bool> {
    let drained = Node::with_reason(sguard_wipe::FAULT)?;
    if out.json {
        out.document(&json!({ "drained": drained }))?;
    } else {
        let count = drained.len();
        out.line(format_args!(
            "sguard: {count} node(s) drained for a failed wipe; `sguard status` on a node says more"
        ))?;
        for (node, reason) in &drained {
            out.line(format_args!("  {node}: {}", printable(reason, 1000)))?;
        }
    }
    Ok(drained.is_empty())
}
