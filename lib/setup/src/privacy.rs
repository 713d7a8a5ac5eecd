//! The settings under which Slurm shows a job's name, which can hold sensitive data, to other users.

use std::path::Path;

use sguard_slurm_config::SlurmConf;

/// One such setting. It displays as what is wrong.
#[derive(Clone, Copy, thiserror::Error, Debug)]
pub enum Leak<'c> {
    #[error(
        "PrivateData in slurm.conf lacks jobs, so every user can see the names and comments of all jobs"
    )]
    Queue,
    #[error("PrivateData in slurmdbd.conf lacks jobs, so every user can see past jobs with sacct")]
    Accounting,
    #[error("users can see the names and comments of all jobs that have their MCS label")]
    McsLabel,
    #[error("every user on this host can read the names of past jobs in {}", .0.display())]
    CompletionLog(&'c Path),
}

impl<'c> Leak<'c> {
    /// The leaks that `sguard enable` cannot close by itself.
    pub fn left_to_the_site(conf: &'c SlurmConf) -> impl Iterator<Item = Self> {
        let by_label = conf.shows_jobs_by_label().then_some(Self::McsLabel);
        by_label.into_iter().chain(conf.open_completion_log().map(Self::CompletionLog))
    }

    pub fn remedy(self) -> &'static str {
        match self {
            Self::Queue => {
                "run `sguard enable`, or add jobs to PrivateData and run `scontrol reconfigure`"
            }
            Self::Accounting => {
                "run `sguard enable`, or add jobs to PrivateData and restart slurmdbd"
            }
            Self::McsLabel => "take privatedata out of MCSParameters in slurm.conf",
            Self::CompletionLog(_) => "put JobCompLoc in a directory that only SlurmUser can enter",
        }
    }
}
