//! How many bytes have left a job by its console, and by its requests to Slurm.

use std::io;

use serde_json::json;
use sguard_audit::{Action, Outcome, Spool};

use super::Firewall;
use super::maps::Count;
use crate::job_record::JobRecord;

/// On this node, from the job's start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub bytes: u64,
    pub limit: Option<u64>,
    /// The console has reached its limit, and carries nothing more.
    pub is_cut: bool,
    /// To slurmctld, slurmdbd and slurmd, and in refusals to an srun.
    pub slurm_bytes: u64,
}

impl Firewall {
    pub fn usage(&self) -> io::Result<Usage> {
        let count = |count| self.maps.count(count);
        Ok(Usage {
            bytes: count(Count::ConsoleBytes)?,
            limit: self.allowed.console_limit,
            is_cut: count(Count::ConsoleIsCut)? != 0,
            slurm_bytes: count(Count::ControllerBytes)?
                + count(Count::AccountingBytes)?
                + count(Count::SlurmdBytes)?
                + count(Count::NoticeBytes)?,
        })
    }
}

impl Usage {
    /// Nothing is written if nothing has left.
    pub fn record(&self, job: &JobRecord, is_final: bool) -> io::Result<()> {
        let Self { bytes, limit, is_cut, slurm_bytes } = *self;
        if bytes == 0 && slurm_bytes == 0 {
            return Ok(());
        }
        let when = if is_final { "in all" } else { "so far" };
        let cut = if is_cut { ", which was cut at its limit" } else { "" };
        let message = format!(
            "{bytes} bytes {when} left the job by its console{cut}; {slurm_bytes} went to Slurm"
        );
        let outcome = if is_cut { Outcome::Failure } else { Outcome::Success };
        let mut record = job.audit_record(Action::Console, outcome, message)?;
        record.details = Some(json!({
            "final": is_final, "bytes": bytes, "limit": limit, "cut": is_cut, "slurm_bytes": slurm_bytes,
        }));
        Spool::of_root().append(&record)
    }
}
