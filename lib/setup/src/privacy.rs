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
        // Slurm shows a job to all who share its MCS label, whatever `PrivateData` says.
        let by_label = ["account", "group", "label"].iter().any(|it| conf.lists("MCSPlugin", it))
            && conf
                .get("MCSParameters")
                .is_some_and(|it| it.to_lowercase().contains("privatedata"));
        // slurmctld sets the log's mode to 0644, so only a parent directory can keep users out.
        let log = Path::new(conf.get("JobCompLoc").unwrap_or("/var/log/slurm_jobcomp.log"));
        let is_closed = |dir: &Path| dir.metadata().is_ok_and(|it| it.mode() & 0o001 == 0);
        let by_log =
            conf.lists("JobCompType", "filetxt") && !log.ancestors().skip(1).any(is_closed);
        let label = by_label.then_some(Self::McsLabel);
        label.into_iter().chain(by_log.then_some(Self::CompletionLog(log)))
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
