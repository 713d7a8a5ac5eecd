//! Edits slurmdbd.conf on this host. slurmdbd has a `PrivateData` of its own, without which sacct
//! shows every user the names and directories of all jobs.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use sguard_slurm_config::SlurmConf;
use sguard_state::paths;

use crate::local::systemctl;
use crate::slurm_files::{Draft, private_data_with_jobs};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Task {
    /// Fails unless slurmdbd.conf can be edited.
    Check,
    /// Restarts slurmdbd if its file changes, or if the running daemon `shows_jobs`.
    HideJobs {
        shows_jobs: bool,
    },
    Restore,
}

impl Task {
    pub fn run(self) -> Result<()> {
        let conf = SlurmConf::read(&paths::policy().with_file_name("slurmdbd.conf"))?;
        let needs_restart = match self {
            Self::Check => hiding_jobs(&conf).map(|_| false)?,
            Self::HideJobs { shows_jobs } => hiding_jobs(&conf)?.save()? || shows_jobs,
            Self::Restore => Draft::restoring(conf.files())?.save()?,
        };
        if needs_restart {
            systemctl(&["try-restart", "slurmdbd"])?;
        }
        Ok(())
    }
}

fn hiding_jobs(conf: &SlurmConf) -> Result<Draft> {
    let mut draft = Draft::default();
    if let Some(value) = private_data_with_jobs(conf) {
        draft.set(conf, "PrivateData", &value)?;
    }
    Ok(draft)
}
