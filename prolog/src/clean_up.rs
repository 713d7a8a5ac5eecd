//! The epilog, and the prolog's sweep for what an earlier epilog did not finish.

use std::time::Duration;

use serde_json::{Value, json};
use sguard_audit::{Action, Outcome, Spool};
use sguard_gpu::Wiped;
use sguard_host::drain::Cause;
use sguard_host::firewall::Firewall;
use sguard_host::job_record::{self, GpuWipe, JobRecord, Stored};
use sguard_host::scratch::{Destroyed, ScratchDir};
use sguard_host::{status, view};
use sguard_slurm::{JobId, Node, ScriptEnv};

use crate::gpu_worker;

pub fn epilog(job: &ScriptEnv, _: &Node) -> Result<(), Cause> {
    // A late epilog of an earlier run must not take the scratch of the run that replaced it.
    let is_over = |stored: &Stored| {
        stored.run.job == job.job && job.restart.is_none_or(|restart| stored.run.restart <= restart)
    };
    stored_runs(job)?.into_iter().filter(is_over).try_for_each(finish)
}

/// Cleans up after every run that is over. The outer error means that the node is dirty; the
/// inner, that Slurm could not say which jobs are still running.
pub fn sweep(starting: &ScriptEnv, node: &Node) -> Result<Result<(), sguard_slurm::Error>, Cause> {
    let (over, others): (Vec<_>, Vec<_>) = (stored_runs(starting)?.into_iter())
        .partition(|stored| stored.has_ended || stored.run.job == starting.job);
    over.into_iter().try_for_each(finish)?;

    // A crash of the node loses the epilog. Slurm is asked only if that would have left something.
    let may_leave_traces = |stored: &Stored| {
        stored.read().map_or(true, |record| record.is_some_and(|record| record.leaves_traces()))
    };
    if others.iter().any(may_leave_traces) {
        let running = match node.jobs() {
            Ok(running) => running,
            Err(error) => return Ok(Err(error)),
        };
        others
            .into_iter()
            .filter(|stored| !running.contains(&stored.run.job))
            .try_for_each(finish)?;
    }
    Ok(Ok(()))
}

fn stored_runs(job: &ScriptEnv) -> Result<Vec<Stored>, Cause> {
    job_record::list().map_err(|error| dirty(job.job, &error.to_string()))
}

fn dirty(job: JobId, why: &str) -> Cause {
    Cause {
        fault: format!("wipe failed for job {job}:"),
        detail: format!(" {why}"),
        job: Some(job),
    }
}

/// The record goes only after a clean receipt is on disk.
fn finish(stored: Stored) -> Result<(), Cause> {
    let failed = |error: std::io::Error| dirty(stored.run.job, &error.to_string());
    let Some(ended) = stored.end().map_err(failed)? else {
        return Ok(());
    };
    let mut receipt = Receipt::default();
    // First, as the view keeps the scratch busy.
    if let Some(Err(error)) = ended.record.view.map(|_| view::destroy(stored.run)) {
        receipt.failures.push(format!("namespaces: {error}"));
    }
    if let Some(scratch) = &ended.record.scratch {
        receipt.destroy_scratch(scratch);
    }
    if let Some(gpus) = &ended.record.gpu_wipe {
        receipt.wipe_gpus(gpus);
    }
    // Last, and only if no process of the job is left to use the opening.
    if ended.record.has_firewall && receipt.failures.is_empty() {
        let retired =
            Firewall::lock().and_then(|mut it| it.retire(stored.run, Some(&ended.record)));
        receipt.failures.extend(retired.err().map(|error| format!("firewall: {error}")));
    }
    let written = receipt.write(&ended.record);
    if !receipt.failures.is_empty() {
        return Err(dirty(stored.run.job, &receipt.failures.join(", ")));
    }
    if ended.record.leaves_data() {
        written.map_err(|error| dirty(stored.run.job, &format!("no receipt: {error}")))?;
    }
    // It holds no data, and is not worth a drain.
    let _ = status::remove(stored.run);
    ended.remove().map_err(failed)
}

#[derive(Default)]
struct Receipt {
    done: Vec<String>,
    failures: Vec<String>,
    is_wipe: bool,
    scratch: Value,
    gpus: Vec<Value>,
}

impl Receipt {
    fn destroy_scratch(&mut self, scratch: &ScratchDir) {
        self.is_wipe |= scratch.key.is_some();
        self.scratch = match scratch.destroy() {
            Ok(destroyed) => {
                self.done.push(match &destroyed {
                    Destroyed::Unlink => "scratch deleted, not wiped".into(),
                    Destroyed::FscryptKeyRemoval { already_absent: true, .. } => {
                        "scratch key already gone".into()
                    }
                    Destroyed::FscryptKeyRemoval { .. } => "scratch key destroyed".into(),
                });
                json!(destroyed)
            }
            Err(error) => {
                self.failures.push(format!("scratch: {error}"));
                json!({ "error": error.to_string() })
            }
        };
    }

    fn wipe_gpus(&mut self, gpus: &GpuWipe) {
        self.is_wipe = true;
        let results =
            gpu_worker::wipe(&gpus.uuids, Duration::from_secs(gpus.timeout_seconds.into()));
        let wiped: Vec<&Wiped> = results.iter().flatten().collect();
        if !wiped.is_empty() {
            let verified: u64 = wiped.iter().map(|gpu| gpu.bytes_verified).sum();
            let unreachable: u64 = wiped.iter().map(|gpu| gpu.bytes_unreachable).sum();
            self.done.push(format!(
                "{} GPU(s) overwritten: {verified} bytes read back as zero, {unreachable} out of reach",
                wiped.len()
            ));
        }
        for (uuid, result) in gpus.uuids.iter().zip(results) {
            self.gpus.push(match result {
                Ok(wiped) => json!({
                    "uuid": uuid,
                    "method": "cuda-overwrite",
                    "bytes_overwritten": wiped.bytes_overwritten,
                    "bytes_verified": wiped.bytes_verified,
                    "bytes_unreachable": wiped.bytes_unreachable,
                }),
                Err(error) => {
                    self.failures.push(format!("{uuid}: {error}"));
                    json!({ "uuid": uuid, "error": error.to_string() })
                }
            });
        }
    }

    fn write(&self, job: &JobRecord) -> std::io::Result<()> {
        let action = if self.is_wipe { Action::Wipe } else { Action::End };
        let outcome = if self.failures.is_empty() { Outcome::Success } else { Outcome::Failure };
        if !job.leaves_data() && self.failures.is_empty() {
            let record = job.audit_record(action, outcome, "ended with nothing to wipe".into())?;
            return Spool::of_root().append(&record);
        }
        let failures = self.failures.iter().map(|failure| format!("FAILED: {failure}"));
        let message = failures.chain(self.done.iter().cloned()).collect::<Vec<_>>().join("; ");
        let mut record = job.audit_record(action, outcome, message)?;
        record.details = Some(json!({ "scratch": self.scratch, "gpus": self.gpus }));
        Spool::of_root().append_durably(&record)
    }
}
