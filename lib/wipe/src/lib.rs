//! The one way in which a node becomes clean after a job. The epilog, the prolog, the daemon and
//! `sguard wipe` all take it. It is safe to take twice, at once, and after a kill at any point.

#![forbid(unsafe_code)]

pub mod deletion;
pub mod dirt;
mod receipt;
pub mod scratch;
mod strays;

use std::time::Duration;
use std::{io, panic, thread};

use serde::Serialize;
use sguard_incident::drain::Cause;
use sguard_incident::quarantine;
use sguard_policy::GpuSettings;
use sguard_state::daemon::Daemon;
use sguard_state::job_record::{Ended, GpuWipe, JobRecord, Stored, Verdict};
use sguard_state::scratch::ScratchDir;
use sguard_state::status;
use sguard_types::{JobId, Run};

use crate::receipt::Receipt;
use crate::scratch::{Destroy, remove};

/// How each drain for a dirty node begins.
pub const FAULT: &str = sguard_types::drain::WIPE_FAILED;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum By {
    Epilog,
    Prolog,
    Daemon,
    Admin,
}

pub fn dirty(job: JobId, why: impl std::fmt::Display) -> Cause {
    Cause { fault: format!("{FAULT} {job}:"), detail: format!(" {why}"), job: Some(job) }
}

/// Cleans up after a run that is over. Gives what its receipt says, unless another process did it
/// or the node is quarantined.
pub fn finish(stored: Stored, by: By) -> Result<Option<String>, Cause> {
    let run = stored.run;
    let Some(ended) = stored.end().map_err(|error| dirty(run.job, error))? else {
        return Ok(None);
    };
    // It is evidence. The prolog lets no job in until the quarantine is over and this is done.
    if quarantine::is_on() {
        return Ok(None);
    }
    dirt::forget_failure(run);
    // The record goes only after a clean receipt is on disk.
    let cleaned = ended.record().and_then(|mut record| {
        // Without a task its GPUs are clean, and they may be another job's.
        record.gpu_wipe.take_if(|_| record.verdict != Verdict::Admitted);
        Ok((clean(&record, by)?, record))
    });
    let (message, record) = cleaned.map_err(|error| {
        dirt::note_failure(run, &error.to_string());
        dirty(run.job, error)
    })?;
    let left = record.scratch.as_ref().and_then(ScratchDir::remains);
    let is_handed_over = left.as_ref().is_some_and(|left| {
        deletion::leave(left).is_ok() && Daemon::Healthd.is_running().unwrap_or(false)
    });
    release(run, ended).map_err(|error| dirty(run.job, error))?;
    if let Some(left) = left.filter(|_| !is_handed_over) {
        // It is unreadable, and not worth a drain.
        let _ = deletion::delete_all().and(remove::tree(&left));
    }
    Ok(Some(message))
}

/// Goes on after one that fails, so that as little as possible is left, and then gives that one.
pub fn finish_all(runs: impl IntoIterator<Item = Stored>, by: By) -> Result<(), Cause> {
    runs.into_iter().map(|stored| finish(stored, by).map(drop)).fold(Ok(()), Result::and)
}

/// Calls the node clean of a run that cannot be wiped, as when its GPU has been taken out, and puts
/// that on record. False if the run is gone already.
pub fn abandon(stored: Stored, admin: u32, reason: &str) -> io::Result<bool> {
    let Some(ended) = stored.end()? else { return Ok(false) };
    let record = ended.record().unwrap_or_else(|_| JobRecord::new(stored.run, admin));
    receipt::write_abandoned(&record, admin, reason, dirt::failure(stored.run))?;
    sguard_view::destroy(stored.run)?;
    sguard_confine::firewall_log::retire(&record)?;
    dirt::forget_failure(stored.run);
    if let Some(scratch) = &record.scratch {
        scratch.abandon();
        let _ = scratch.remains().map(|left| deletion::leave(&left));
    }
    release(stored.run, ended).map(|()| true)
}

fn release(run: Run, ended: Ended) -> io::Result<()> {
    // It holds no data, and is not worth a drain.
    let _ = status::remove(run);
    ended.remove()
}

fn clean(job: &JobRecord, by: By) -> io::Result<String> {
    let mut receipt = Receipt::new(job, by);
    // First the processes and then the view, as both keep the scratch busy. Should one stay, so
    // does the view, by which the next try knows it.
    let killed = if job.is_protected() { strays::end(job) } else { Ok(0) };
    let is_deserted = receipt.processes(killed);
    if is_deserted && job.view.is_some() {
        let _ = receipt.check("namespaces", sguard_view::destroy(job.run));
    }
    let retire = || sguard_confine::firewall_log::retire(job);
    let (scratch, gpus, firewall) = thread::scope(|scope| {
        let gpus = job.gpu_wipe.as_ref().map(|gpus| scope.spawn(|| wipe_gpus(gpus)));
        // A process that is left would use the opening.
        let firewall = (job.has_firewall && is_deserted).then(|| scope.spawn(retire));
        let scratch = job.scratch.as_ref().filter(|_| is_deserted).map(ScratchDir::destroy);
        (scratch, gpus.map(join), firewall.map(join))
    });
    scratch.into_iter().for_each(|destroyed| receipt.scratch(destroyed));
    gpus.into_iter().for_each(|wiped| receipt.gpus(wiped));
    // On a full disk, the room for the last records may be that of the scratch or its remains.
    let make_room = || {
        let _ = job.scratch.as_ref().map(ScratchDir::empty_remains);
        let _ = deletion::delete_all();
    };
    let mut firewall = firewall.transpose().map(drop);
    if firewall.is_err() && receipt.is_clean() {
        make_room();
        firewall = retire();
    }
    let _ = receipt.check("firewall", firewall);
    receipt.write(make_room)
}

fn join<T>(thread: thread::ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
}

fn wipe_gpus(gpus: &GpuWipe) -> Vec<Result<sguard_gpu::Wiped, sguard_gpu::Error>> {
    let floor = gpus.min_coverage_percent.unwrap_or(GpuSettings::default().min_coverage_percent);
    sguard_gpu::worker::wipe(&gpus.uuids, floor, Duration::from_secs(gpus.timeout_seconds.into()))
}
