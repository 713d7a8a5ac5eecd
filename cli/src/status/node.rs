//! This node's faults, and the jobs whose wipe has not finished.

use anyhow::Result;
use serde::Serialize;
use serde_json::json;
use sguard_incident::quarantine;
use sguard_monitor::health_file;
use sguard_slurm::Node;
use sguard_state::job_record::RecordFile;
use sguard_types::drain::UNTIL_REPAIRED;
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
    fn of(file: RecordFile) -> Self {
        let (record, failure) = (file.read().ok().flatten(), pending::failure(file.run));
        let record = record.as_ref();
        Self {
            run: file.run,
            class: record.and_then(|it| it.class.clone()),
            scratch: record.and_then(|it| Some(it.scratch.as_ref()?.for_job().into())),
            gpus: record.and_then(|it| Some(it.gpu_wipe.clone()?.uuids)).unwrap_or_default(),
            wipe: match failure {
                _ if file.is_being_cleaned() => "running",
                Some(_) => "failed",
                None => "waiting",
            },
            failure,
        }
    }

    fn awaits_repair(&self) -> bool {
        self.failure.as_ref().is_some_and(|why| why.ends_with(UNTIL_REPAIRED))
    }
}

pub fn show(node: &Node, out: &mut Output) -> Result<bool> {
    let health = health_file::read()?.map(|it| it.health).unwrap_or_default();
    let faults = health::Row::all(&health, &sguard_start_faults::read());
    let is_quarantined = quarantine::is_on();
    let pending = pending::find(node, |all| all)?;
    let rows = Vec::from_iter(pending.runs.into_iter().map(Row::of));
    let undeleted = deletion::list()?;
    let slurm_error = pending.slurm_error.map(|it| it.to_string());
    let is_clean = rows.is_empty() && slurm_error.is_none();

    let quarantined = format!("sguard: {node} is quarantined, and wipes nothing");
    let mut lines = Vec::from_iter(is_quarantined.then_some(quarantined));
    lines.extend(faults.first().map(|_| format!("sguard: {node} has these faults and warnings:")));
    lines.extend(faults.iter().map(ToString::to_string));
    lines.push(match &slurm_error {
        None if is_clean => format!("sguard: no wipe is outstanding on {node}"),
        None if rows.iter().all(Row::awaits_repair) => {
            format!(
                "sguard: {node} is dirty; sguard-healthd finishes the clean-up after the repair"
            )
        }
        None => format!("sguard: {node} is dirty; `sguard wipe` finishes the clean-up"),
        Some(error) => format!("sguard: cannot tell which of {node}'s jobs are over: {error}"),
    });
    for Row { run, class, wipe, failure, .. } in &rows {
        let class = class.as_ref().map(|name| format!(" (class \"{name}\")")).unwrap_or_default();
        let why = failure.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
        lines.push(format!("  job {}{class}: wipe {wipe}{why}", run.job));
    }
    let undeleted = Vec::from_iter(undeleted.iter().map(|dir| dir.to_string_lossy()));
    lines.extend(undeleted.iter().map(|it| format!("  unreadable, and still to be deleted: {it}")));
    let document = json!({
        "node": node.name(), "clean": is_clean, "dirty": rows, "remains": undeleted,
        "error": slurm_error, "faults": faults, "quarantined": is_quarantined,
    });
    out.print(&document, lines)?;
    Ok(is_clean && !is_quarantined && !faults.iter().any(|fault| fault.is_serious))
}
