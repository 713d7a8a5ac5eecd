//! Puts on record what a job's firewall has denied and counted.

use std::io;

use sguard_audit::event::{Console, Deny};
use sguard_audit::{Event, Outcome, Record, Spool};
use sguard_firewall::{Denials, Firewall, Usage};
use sguard_state::job_record::JobRecord;
use sguard_types::text::{counted, listed};

/// The counts are from the job's start. Nothing is written if nothing was denied.
pub fn record_denials(denials: &Denials, job: &JobRecord, is_final: bool) -> io::Result<()> {
    let Denials { packets, destinations } = denials.clone();
    if packets == 0 {
        return Ok(());
    }
    let when = if is_final { "in all" } else { "so far" };
    let list = listed(destinations.iter().map(ToString::to_string));
    let message = format!("denied {} {when}: {list}", counted(packets, "packet"));
    let event = Event::Deny(Deny { is_final, packets, destinations });
    Spool::of_root().append(&Record::of_job(job, event, Outcome::Failure, message)?)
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
    let event = Event::Console(Console { is_final, bytes, limit, cut: is_cut, slurm_bytes });
    Spool::of_root().append(&Record::of_job(job, event, Outcome::of(!is_cut), message)?)
}

/// Records what the job sent and was denied, and removes its firewall. Safe to call again.
pub fn record_and_remove(job: &JobRecord) -> io::Result<()> {
    if let Ok(Some(firewall)) = Firewall::open(job.run) {
        record_denials(&firewall.denials()?, job, true)?;
        record_usage(&firewall.usage()?, job, true)?;
    }
    sguard_firewall::remove(job.run)
}
