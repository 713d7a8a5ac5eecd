//! What is dirty on this node, and what its faults are.

use anyhow::Result;
use serde::Serialize;
use serde_json::json;
use sguard_incident::quarantine;
use sguard_monitor::health_file;
use sguard_slurm::Node;
use sguard_state::job_record::RecordFile;
use sguard_types::{ClassName, Run};
use sguard_wipe::{deletion, pending};

use crate::{Output, health};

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
    fn of(stored: RecordFile) -> Self {
        let (record, failure) = (stored.read().ok().flatten(), pending::failure(stored.run));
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

pub fn show(node: &Node, out: &mut Output) -> Result<bool> {
    let faults = health_file::read()?.map(|it| health::Row::all(&it.health)).unwrap_or_default();
    let is_quarantined = quarantine::is_on();
    let survey = pending::find(node, |_| true)?;
    let (rows, remains) = (Vec::from_iter(survey.runs.into_iter().map(Row::of)), deletion::list()?);
    let unanswered = survey.slurm_error.map(|error| error.to_string());
    let is_clean = rows.is_empty() && unanswered.is_none();
    let is_well = is_clean && !is_quarantined && !faults.iter().any(|fault| fault.is_serious);
    if out.json {
        out.document(&json!({
            "node": node.name(), "clean": is_clean, "dirty": rows, "remains": remains, "error": unanswered,
            "faults": faults, "quarantined": is_quarantined,
        }))?;
        return Ok(is_well);
    }
    if is_quarantined {
        out.line(format_args!("sguard: {node} is quarantined, and wipes nothing"))?;
    }
    if !faults.is_empty() {
        out.line(format_args!("sguard: {node} has {} fault(s) and warning(s)", faults.len()))?;
        faults.iter().try_for_each(|fault| out.line(fault))?;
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
    Ok(is_well)
}
