//! Why Slurm could not be asked, or its answer could not be used.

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

impl Error {
    /// Whether slurmctld has answered that it has no job of that id, as it does minutes after a job.
    pub(crate) fn is_about_unknown_job(&self) -> bool {
        matches!(self, Self::Command { cause, .. } if cause.contains("Invalid job id specified"))
    }

    /// Whether Slurm refused a change because scrontab submitted the job. Nobody may change those.
    pub fn is_about_cron_job(&self) -> bool {
        matches!(self, Self::Command { cause, .. } if cause.contains("scrontab"))
    }
}
