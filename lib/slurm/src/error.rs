//! Why Slurm could not be asked, or its answer could not be used.

use std::time::Duration;

use sguard_sys::thread::poll;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Config(#[from] sguard_slurm_config::Error),
    #[error("{program} failed: {cause}")]
    Command { program: &'static str, cause: String },
    #[error("{0} is missing or wrong in the environment; this program is for Slurm to run")]
    Environment(&'static str),
    #[error("the job's stamp cannot be read ({0}); update sguard on this host")]
    Stamp(String),
    #[error("slurmctld knows no job {0}")]
    NoSuchJob(String),
    #[error("its SPANK options and SLURM_SPANK_ variables come to more than {kib} KiB")]
    SpankEnvTooLarge { kib: usize },
}

/// Parts of what Slurm's commands say while slurmctld is down, stalled or handing over.
#[rustfmt::skip]
const NO_ANSWER: [&str; 9] = [
    "contact slurm controller", "timed out", "did not end within", "zero bytes", "connection",
    "transport endpoint", "broken pipe", "socket", "standby",
];

/// Longer than a restart of slurmctld, or a backup's takeover with Slurm's default timeout.
const LONGEST_OUTAGE: Duration = Duration::from_secs(300);

/// Repeats `ask` while slurmctld does not answer. For a prolog, whose job waits for slurmctld anyway.
pub fn patiently<T>(mut ask: impl FnMut() -> Result<T, Error>) -> Result<T, Error> {
    let answered = || Some(ask()).filter(|it| !it.as_ref().is_err_and(Error::is_unanswered));
    poll(LONGEST_OUTAGE, answered).unwrap_or_else(ask)
}

impl Error {
    /// Whether slurmctld has answered that it has no job of that id, as it does minutes after a job.
    pub(crate) fn is_about_unknown_job(&self) -> bool {
        matches!(self, Self::Command { cause, .. } if cause.contains("Invalid job id specified"))
    }

    /// Whether slurmctld was down, stalled or handing over, so that another try may succeed.
    pub fn is_unanswered(&self) -> bool {
        let Self::Command { cause, .. } = self else { return false };
        NO_ANSWER.iter().any(|part| cause.to_lowercase().contains(part))
    }

    /// Whether Slurm refused a change because scrontab submitted the job. Nobody may change those.
    pub fn is_about_cron_job(&self) -> bool {
        matches!(self, Self::Command { cause, .. } if cause.contains("scrontab"))
    }
}
