//! Writes the receipt: the audit record of what was done after a job, and of what failed.

use std::time::Instant;
use std::{fs, io};

use sguard_audit::event::{By, Destroyed, GpuWipe, Override, Receipt, ScratchWipe};
use sguard_audit::{Event, Outcome, Record, Spool};
use sguard_state::gpu_use;
use sguard_state::job_record::JobRecord;
use sguard_types::Wiped;
use sguard_types::text::{counted, printable};

pub enum Done {
    /// How many were killed.
    Processes(io::Result<usize>),
    Scratch(Option<io::Result<Destroyed>>),
    Gpus(Vec<Result<Wiped, sguard_gpu::Error>>),
    /// A receipt mentions a removal only if it failed.
    Removal(io::Result<()>),
    /// A removal that appends to the audit log, and so can fail on a full disk.
    RecordedRemoval(io::Result<()>),
}

pub struct DraftReceipt<'j> {
    job: &'j JobRecord,
    started: Instant,
    /// The parts of the record's message.
    successes: Vec<String>,
    failures: Vec<String>,
    details: Receipt,
}

impl<'j> DraftReceipt<'j> {
    pub fn new(job: &'j JobRecord, by: By) -> Self {
        let gpu_use = (!job.gpus.is_empty()).then(|| gpu_use::of(job.run));
        let details = Receipt { gpu_use, ..Receipt::new(by) };
        Self { job, started: Instant::now(), successes: Vec::new(), failures: Vec::new(), details }
    }

    pub fn is_clean(&self) -> bool {
        self.failures.is_empty()
    }

    pub fn are_processes_gone(&self) -> bool {
        self.details.processes_killed.is_some()
    }

    pub fn add(&mut self, step: &str, done: Done) {
        match done {
            Done::Processes(killed) => {
                self.details.processes_killed = self.check(step, killed).ok();
                let killed = self.details.processes_killed.filter(|&count| count > 0);
                self.successes.extend(killed.map(|it| counted(it, "stray process") + " killed"));
            }
            Done::Scratch(None) => {}
            Done::Scratch(Some(destroyed)) => {
                self.successes.extend(destroyed.iter().map(ToString::to_string));
                let method = self.job.scratch.as_ref().and_then(|scratch| scratch.method());
                let wipe = ScratchWipe::new(method, self.check(step, destroyed));
                self.details.scratch = Some(Some(wipe));
            }
            Done::Gpus(results) => self.add_gpus(results),
            Done::Removal(result) | Done::RecordedRemoval(result) => drop(self.check(step, result)),
        }
    }

    fn check<T>(&mut self, part: &str, result: Result<T, impl ToString>) -> Result<T, String> {
        let result = result.map_err(|error| printable(&error.to_string(), 300));
        result.inspect_err(|error| self.failures.push(format!("{part}: {error}")))
    }

    fn add_gpus(&mut self, results: Vec<Result<Wiped, sguard_gpu::Error>>) {
        let wiped = Vec::from_iter(results.iter().flatten());
        if !wiped.is_empty() {
            let verified: u64 = wiped.iter().map(|gpu| gpu.bytes_verified).sum();
            let unreachable: u64 = wiped.iter().map(|gpu| gpu.bytes_unreachable).sum();
            self.successes.push(format!(
                "{} overwritten: {verified} bytes read back as zero, {unreachable} could not be reached",
                counted(wiped.len(), "GPU")
            ));
        }
        let uuids = self.job.gpu_wipe.iter().flat_map(|wipe| &wipe.uuids);
        let gpus =
            uuids.zip(results).map(|(uuid, result)| GpuWipe::new(uuid, self.check(uuid, result)));
        self.details.gpus = Some(gpus.collect());
        // These settings of the NVIDIA driver can turn its own scrub of GPU memory off.
        let parameters = fs::read_to_string("/proc/driver/nvidia/params").unwrap_or_default();
        let registry = parameters.lines().filter(|line| line.starts_with("RegistryDwords"));
        self.details.driver_registry = Some(registry.map(|line| printable(line, 300)).collect());
    }

    /// Gives the receipt's message. It fails unless every step succeeded and the receipt is on disk.
    /// `free_space` is called before a second try at writing a clean receipt.
    pub fn write(mut self, free_space: impl FnOnce()) -> io::Result<String> {
        let (job, is_clean) = (self.job, self.is_clean());
        if is_clean && !job.leaves_data() {
            let message = "ended with nothing to wipe".to_owned();
            let details =
                self.details.gpu_use.map(|it| Receipt { gpu_use: Some(it), ..Receipt::default() });
            // The job had no data here, so a full disk is no reason to drain the node.
            let _ = Record::of_job(job, Event::End(details), Outcome::Success, message.clone())
                .and_then(|record| Spool::of_root().append(&record));
            return Ok(message);
        }

        let failures = self.failures.iter().map(|failure| format!("FAILED: {failure}"));
        let message = Vec::from_iter(failures.chain(self.successes)).join("; ");
        let fips = fs::read_to_string("/proc/sys/crypto/fips_enabled");
        self.details.fips_mode = Some(fips.is_ok_and(|flag| flag.trim() == "1"));
        self.details.milliseconds = Some(self.started.elapsed().as_millis() as u64);
        let write = || append(job, Outcome::of(is_clean), &message, self.details.clone());
        if !is_clean {
            let prefix = if write().is_ok() { "" } else { "no receipt: " };
            return Err(io::Error::other(prefix.to_owned() + &self.failures.join(", ")));
        }
        if write().is_err() {
            free_space();
            write().map_err(sguard_sys::fs::context("no receipt"))?;
        }
        Ok(message)
    }
}

pub fn write_abandoned(job: &JobRecord, admin: u32, reason: &str) -> io::Result<()> {
    let reason = printable(reason, 500);
    let event = Event::Override(Override::Abandon { admin, reason: reason.clone() });
    let message = format!("an admin called the node clean without a wipe: {reason}");
    Spool::of_root().append_to_disk(&Record::of_job(job, event, Outcome::Success, message)?)?;
    let message = format!("NOT WIPED: an admin gave up: {reason}");
    let details = Receipt::abandoned(admin, reason, crate::pending::failure(job.run));
    append(job, Outcome::Failure, &message, details)
}

fn append(job: &JobRecord, outcome: Outcome, message: &str, details: Receipt) -> io::Result<()> {
    // Plain scratch is only deleted, and that is never called a wipe.
    let is_wipe =
        job.gpu_wipe.is_some() || job.scratch.as_ref().is_some_and(|it| it.method().is_some());
    let event = if is_wipe { Event::Wipe(details) } else { Event::End(Some(details)) };
    Spool::of_root().append_durably(&Record::of_job(job, event, outcome, printable(message, 2000))?)
}
