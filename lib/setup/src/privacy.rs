//! The settings under which Slurm shows a job's name, which can hold sensitive data, to other users.

use std::os::unix::fs::MetadataExt;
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
        let by_label = shows_jobs_by_label(conf).then_some(Self::McsLabel);
        by_label.into_iter().chain(open_completion_log(conf).map(Self::CompletionLog))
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

/// Whether Slurm shows a job to all who share its MCS label, whatever `PrivateData` says.
fn shows_jobs_by_label(conf: &SlurmConf) -> bool {
    let parameters = conf.get("MCSParameters").unwrap_or_default().to_lowercase();
    let is_shared = ["account", "group", "label"].iter().any(|it| conf.lists("MCSPlugin", it));
    is_shared && parameters.contains("privatedata")
}

/// The job completion log, if all users can read it. It has each job's name and directory.
/// slurmctld sets its mode to 0644, so only a parent directory can keep users out.
fn open_completion_log(conf: &SlurmConf) -> Option<&Path> {
    let file = Path::new(conf.get("JobCompLoc").unwrap_or("/var/log/slurm_jobcomp.log"));
    let is_closed = |dir: &Path| dir.metadata().is_ok_and(|it| it.mode() & 0o001 == 0);
    let is_open = conf.lists("JobCompType", "filetxt") && !file.ancestors().skip(1).any(is_closed);
    is_open.then_some(file)
}
