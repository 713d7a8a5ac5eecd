use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}", file.display())]
    Read { file: PathBuf, cause: io::Error },
    #[error("{} includes itself, or its includes go too deep", file.display())]
    IncludeLoop { file: PathBuf },
    #[error("{} has no line `required PATH/spank_sguard.so`", file.display())]
    SpankNotRequired { file: PathBuf },
    #[error("{} loads spank_sguard.so twice, which fails jobs; keep one line", file.display())]
    SpankTwice { file: PathBuf },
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
    /// Slurm lets nobody change a job from scrontab.
    pub fn is_about_cron_job(&self) -> bool {
        matches!(self, Self::Command { cause, .. } if cause.contains("scrontab"))
    }
}
