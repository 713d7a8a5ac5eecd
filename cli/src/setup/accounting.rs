//! slurmdbd's part in `sguard enable` and `disable`. It has a `PrivateData` of its own, without
//! which sacct shows every user the names and directories of all jobs.

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use sguard_slurm_config::SlurmConf;
use sguard_state::paths;

use super::edit::Draft;
use super::hosts::Hosts;
use super::plan::private_data;
use super::step::{self, Step};
use super::switch::wait_until;

/// On a host of slurmdbd.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Task {
    /// Fails unless its settings can be made.
    Check,
    /// It is restarted if its file changes, or if it `is_behind` its file.
    HideJobs {
        is_behind: bool,
    },
    TakeBack,
}

impl Task {
    pub fn take(self) -> Result<()> {
        let conf = SlurmConf::read(&paths::policy().with_file_name("slurmdbd.conf"))?;
        let hiding_jobs = || -> Result<Draft> {
            let mut draft = Draft::default();
            private_data(&conf).map(|it| draft.set(&conf, "PrivateData", &it)).transpose()?;
            Ok(draft)
        };
        let needs_restart = match self {
            Self::Check => hiding_jobs().map(|_| false)?,
            Self::HideJobs { is_behind } => hiding_jobs()?.save()? || is_behind,
            Self::TakeBack => Draft::taking_back_in(conf.files())?.save()?,
        };
        if needs_restart {
            step::take_all(&[Step::systemctl(&["try-restart", "slurmdbd"])])?;
        }
        Ok(())
    }
}

/// The hosts of slurmdbd whose settings sguard can make.
#[derive(Default)]
pub struct Accounting<'c> {
    hosts: Vec<&'c str>,
    shows_jobs: bool,
}

impl<'c> Accounting<'c> {
    /// Changes nothing. A host that lacks sguard or ssh is left to the site: an error if
    /// `is_needed` and the site has yet to hide jobs there, else a warning.
    pub fn check(
        conf: &'c SlurmConf,
        hosts: &Hosts,
        is_needed: bool,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        if !conf.has_accounting() {
            return Ok(Self::default());
        }
        let hides_jobs =
            sguard_slurm::slurmdbd_hides_jobs().context("slurmdbd has to be running")?;
        let mut found = Self { hosts: Vec::new(), shows_jobs: !hides_jobs };
        for (rank, host) in conf.slurmdbd_hosts().into_iter().enumerate() {
            let gap = |cause| {
                format!(
                    "sguard cannot hide users' jobs in sacct on {host} ({cause:#}); in \
                     slurmdbd.conf there, add jobs to PrivateData, and restart slurmdbd"
                )
            };
            match hosts.on(host, &[Step::Accounting(Task::Check)]) {
                Ok(_) => found.hosts.push(host),
                Err(_) if hides_jobs && rank == 0 => {}
                Err(cause) if is_needed && !hides_jobs => return Err(anyhow!(gap(cause))),
                // What a backup is running with cannot be asked.
                Err(cause) => warnings.push(gap(cause)),
            }
        }
        Ok(found)
    }

    pub fn hide_jobs(&self, conf: &SlurmConf, hosts: &Hosts) -> Result<()> {
        let step = [Step::Accounting(Task::HideJobs { is_behind: self.shows_jobs })];
        for host in &self.hosts {
            hosts.on(host, &step).with_context(|| format!("slurmdbd on {host}"))?;
        }
        if self.hosts.is_empty() || self.hosts.first() != conf.slurmdbd_hosts().first() {
            return Ok(());
        }
        wait_until("slurmdbd answers and has jobs in PrivateData; see its log", || {
            sguard_slurm::slurmdbd_hides_jobs().is_ok_and(|hides| hides)
        })
    }
}

/// Gives a warning for each host where it could not. The line harms nothing if it stays.
pub fn take_back(conf: &SlurmConf, hosts: &Hosts) -> Vec<String> {
    let warning = |host| {
        let cause = hosts.on(host, &[Step::Accounting(Task::TakeBack)]).err()?;
        Some(format!("slurmdbd.conf on {host} stays as it is: {cause:#}"))
    };
    conf.slurmdbd_hosts().into_iter().filter_map(warning).collect()
}
