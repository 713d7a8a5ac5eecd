//! How many bytes have left a job by its console, and by its requests to Slurm.

use std::io;

use crate::Firewall;
use crate::maps::Count;

/// What has left the job on this node since its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub bytes: u64,
    pub limit: Option<u64>,
    /// The console has reached its limit, and carries nothing more.
    pub is_cut: bool,
    /// The bytes sent to slurmctld, slurmdbd and slurmd, and in refusals to an srun.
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
