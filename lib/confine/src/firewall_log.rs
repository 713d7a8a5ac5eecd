//! Puts on record what a job's firewall has denied and counted.

use std::io;

use serde_json::json;
use sguard_audit::{Action, Outcome, Record, Spool};
use sguard_firewall::{Denial, Denials, Firewall, Usage};
use sguard_state::job_record::JobRecord;
use sguard_types::text::listed;

/// The counts are from the job's start. Nothing is written if nothing was denied.
pub fn record_denials(denials: &Denials, job: &JobRecord, is_final: bool) -> io::Result<()> {
    if denials.packets == 0 {
        return Ok(());
    }
    let when = if is_final { "in all" } else { "so far" };
    let destinations = listed(denials.destinations.iter().map(Denial::to_string));
    let message = format!("denied {} packet(s) {when}: {destinations}", denials.packets);
    let mut record = Record::of_job(job, Action::Deny, Outcome::Failure, message)?;
    record.details = Some(
        json!({ "final": is_final, "packets": denials.packets, "destinations": denials.destinations }),
    );
    Spool::of_root().append(&record)
}

/// Nothing is written if nothing has left.
pub fn record_usage(usage: &Usage, job: &JobRecord, is_final: bool) -> io::Result<()> {
    let Usage { bytes, limit, is_cut, slurm_bytes } = *usage;
    if bytes == 0 && slurm_bytes == 0 {
        return Ok(());
    }
    let when = if is_final { "in all" } else { "so far" };
    let cut = if is_cut { ", which was cut at its limit" } else { "" };
    let message = format!(
        "{bytes} bytes {when} left the job by its console{cut}; {slurm_bytes} went to Slurm"
    );
    let outcome = if is_cut { Outcome::Failure } else { Outcome::Success };
    let mut record = Record::of_job(job, Action::Console, outcome, message)?;
    record.details = Some(json!({
        "final": is_final, "bytes": bytes, "limit": limit, "cut": is_cut, "slurm_bytes": slurm_bytes,
    }));
    Spool::of_root().append(&record)
}

/// Records what the job sent and was denied, and removes its firewall. Safe to call again.
pub fn record_and_remove(job: &JobRecord) -> io::Result<()> {
    if let Ok(Some(firewall)) = Firewall::open(job.run) {
        record_denials(&firewall.denials()?, job, true)?;
        record_usage(&firewall.usage()?, job, true)?;
    }
    sguard_firewall::remove(job.run)
}
