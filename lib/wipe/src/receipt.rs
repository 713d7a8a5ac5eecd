//! The audit record that says what was done after a job, and what failed.

use std::time::Instant;
use std::{fs, io};

use serde_json::{Value, json};
use sguard_audit::{Action, Outcome, Record, Spool};
use sguard_gpu::Wiped;
use sguard_state::gpu_use;
use sguard_state::job_record::JobRecord;
use sguard_types::text::printable;

use crate::By;
use crate::scratch::Destroyed;

/// What one step has done.
pub enum Done {
    /// How many were killed.
    Processes(io::Result<usize>),
    Scratch(io::Result<Destroyed>),
    Gpus(Vec<Result<Wiped, sguard_gpu::Error>>),
    /// A receipt mentions it only if it failed.
    Removal(io::Result<()>),
}

pub struct Receipt<'j> {
    job: &'j JobRecord,
    started: Instant,
    done: Vec<String>,
    failures: Vec<String>,
    details: Value,
}

impl<'j> Receipt<'j> {
    pub fn new(job: &'j JobRecord, by: By) -> Self {
        let mut details = json!({ "by": by, "scratch": null, "gpus": [] });
        if !job.gpus.is_empty() {
            details["gpu_use"] = json!(gpu_use::of(job.run));
        }
        Self { job, started: Instant::now(), done: Vec::new(), failures: Vec::new(), details }
    }

    pub fn is_clean(&self) -> bool {
        self.failures.is_empty()
    }

    pub fn check<T>(&mut self, part: &str, result: Result<T, impl ToString>) -> Result<T, Value> {
        result.map_err(|error| {
            let error = printable(&error.to_string(), 300);
            self.failures.push(format!("{part}: {error}"));
            json!({ "error": error })
        })
    }

    pub fn are_processes_gone(&self) -> bool {
        self.details.get("processes_killed").is_some()
    }

    pub fn add(&mut self, step: &str, done: Done) {
        match done {
            Done::Processes(killed) => {
                if let Ok(killed) = self.check(step, killed) {
                    self.details["processes_killed"] = killed.into();
                    self.done
                        .extend((killed > 0).then(|| format!("{killed} stray process(es) killed")));
                }
            }
            Done::Scratch(it) => self.scratch(it),
            Done::Gpus(it) => self.gpus(it),
            Done::Removal(it) => drop(self.check(step, it)),
        }
    }

    pub fn scratch(&mut self, destroyed: io::Result<Destroyed>) {
        self.done.extend(destroyed.iter().map(ToString::to_string));
        let mut entry = self.check("scratch", destroyed).map_or_else(|it| it, |it| json!(it));
        entry["back_end"] = json!(self.job.scratch.as_ref().and_then(|scratch| scratch.method()));
        self.details["scratch"] = entry;
    }

    pub fn gpus(&mut self, results: Vec<Result<Wiped, sguard_gpu::Error>>) {
        let wiped = Vec::from_iter(results.iter().flatten());
        if !wiped.is_empty() {
            let verified: u64 = wiped.iter().map(|gpu| gpu.bytes_verified).sum();
            let unreachable: u64 = wiped.iter().map(|gpu| gpu.bytes_unreachable).sum();
            self.done.push(format!(
                "{} GPU(s) overwritten: {verified} bytes read back as zero, {unreachable} out of reach",
                wiped.len()
            ));
        }
        let uuids = self.job.gpu_wipe.iter().flat_map(|wipe| &wipe.uuids);
        let entries = uuids.zip(results).map(|(uuid, result)| {
            let mut entry = self.check(uuid, result).map_or_else(
                |failure| failure,
                |wiped| {
                    let mut entry = json!(wiped);
                    entry["method"] = "cuda-overwrite".into();
                    entry
                },
            );
            entry["uuid"] = uuid.as_str().into();
            entry
        });
        self.details["gpus"] = Value::from_iter(entries);
        self.details["driver_registry"] = driver_registry();
    }

    /// Gives its message. An error unless all went well, and the receipt is where it has to be.
    pub fn write(mut self, make_room: impl FnOnce()) -> io::Result<String> {
        let (job, failure) = (self.job, self.failures.join(", "));
        if !job.leaves_data() && self.is_clean() {
            let message = "ended with nothing to wipe".to_owned();
            // The job had no data here, so a full disk is no reason to drain.
            let _ = Record::of_job(job, Action::End, Outcome::Success, message.clone()).and_then(
                |mut it| {
                    it.details = self.details.get("gpu_use").map(|uses| json!({ "gpu_use": uses }));
                    Spool::of_root().append(&it)
                },
            );
            return Ok(message);
        }
        let outcome = if self.is_clean() { Outcome::Success } else { Outcome::Failure };
        let failures = self.failures.iter().map(|failure| format!("FAILED: {failure}"));
        let message = Vec::from_iter(failures.chain(self.done)).join("; ");
        let fips = fs::read_to_string("/proc/sys/crypto/fips_enabled");
        self.details["fips_mode"] = fips.is_ok_and(|flag| flag.trim() == "1").into();
        self.details["milliseconds"] = (self.started.elapsed().as_millis() as u64).into();
        let write = || append(job, outcome, &message, self.details.clone());
        let written = write().or_else(|error| match outcome {
            Outcome::Success => {
                make_room();
                write()
            }
            Outcome::Failure => Err(error),
        });
        match written {
            Ok(()) if outcome == Outcome::Failure => Err(io::Error::other(failure)),
            Err(_) if outcome == Outcome::Failure => {
                Err(io::Error::other(format!("no receipt: {failure}")))
            }
            Err(error) => Err(io::Error::other(format!("no receipt: {error}"))),
            Ok(()) => Ok(message),
        }
    }
}

pub fn write_abandoned(
    job: &JobRecord,
    admin: u32,
    reason: &str,
    failure: Option<String>,
) -> io::Result<()> {
    let reason = printable(reason, 500);
    let details =
        json!({ "by": By::Admin, "abandoned_by": admin, "reason": reason, "failure": failure });
    let message = format!("an admin called the node clean without a wipe: {reason}");
    let mut overriding = Record::of_job(job, Action::Override, Outcome::Success, message)?;
    overriding.details = Some(json!({ "event": "abandon", "admin": admin, "reason": reason }));
    Spool::of_root().append(&overriding)?;
    append(job, Outcome::Failure, &format!("NOT WIPED: an admin gave up: {reason}"), details)
}

fn append(job: &JobRecord, outcome: Outcome, message: &str, details: Value) -> io::Result<()> {
    // Deleting is never called a wipe.
    let is_wipe =
        job.gpu_wipe.is_some() || job.scratch.as_ref().is_some_and(|it| it.method().is_some());
    let action = if is_wipe { Action::Wipe } else { Action::End };
    let mut record = Record::of_job(job, action, outcome, printable(message, 2000))?;
    record.details = Some(details);
    Spool::of_root().append_durably(&record)
}

/// These settings can turn the driver's own scrub off.
fn driver_registry() -> Value {
    let parameters = fs::read_to_string("/proc/driver/nvidia/params").unwrap_or_default();
    let lines = parameters.lines().filter(|line| line.starts_with("RegistryDwords"));
    lines.map(|line| printable(line, 300)).collect()
}
