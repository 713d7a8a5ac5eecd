//! Has slurmdbd hide each user's jobs from the others. It has a `PrivateData` of its own, without
//! which sacct shows every user the names and directories of all jobs.

use anyhow::{Context, Result, bail};
use sguard_slurm_config::SlurmConf;

use crate::hosts::Hosts;
use crate::local::wait_until;
use crate::step::Step;

#[derive(Default)]
pub struct Slurmdbd<'c> {
    /// The hosts on which sguard can edit slurmdbd.conf.
    hosts: Vec<&'c str>,
    /// Whether the running slurmdbd shows all jobs to every user.
    shows_jobs: bool,
}

impl<'c> Slurmdbd<'c> {
    /// Changes nothing. On a host without sguard or ssh, the site has to edit slurmdbd.conf itself.
    /// That is an error if jobs are shown and `must_hide_jobs`, and otherwise a warning.
    pub fn check(
        conf: &'c SlurmConf,
        hosts: &Hosts,
        must_hide_jobs: bool,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        if !conf.has_accounting() {
            return Ok(Self::default());
        }
        let shows_jobs =
            !sguard_slurm::slurmdbd_hides_jobs().context("slurmdbd has to be running")?;
        let mut editable = Vec::new();
        for (rank, host) in conf.slurmdbd_hosts().into_iter().enumerate() {
            let problem = |cause| {
                format!(
                    "sguard cannot hide users' jobs in sacct on {host} ({cause:#}); in \
                     slurmdbd.conf there, add jobs to PrivateData, and restart slurmdbd"
                )
            };
            match hosts.run_on(host, &[Step::CheckSlurmdbd]) {
                Ok(_) => editable.push(host),
                Err(cause) if shows_jobs && must_hide_jobs => bail!(problem(cause)),
                // Only the primary has answered. A backup's running settings cannot be queried.
                Err(_) if !shows_jobs && rank == 0 => {}
                Err(cause) => warnings.push(problem(cause)),
            }
        }
        Ok(Self { hosts: editable, shows_jobs })
    }

    pub fn hide_jobs(&self, conf: &SlurmConf, hosts: &Hosts) -> Result<()> {
        let steps = [Step::ConfigureSlurmdbd { shows_jobs: self.shows_jobs }];
        for host in &self.hosts {
            hosts.run_on(host, &steps).with_context(|| format!("slurmdbd on {host}"))?;
        }
        if self.hosts.is_empty() || self.hosts.first() != conf.slurmdbd_hosts().first() {
            return Ok(());
        }
        wait_until(
            || sguard_slurm::slurmdbd_hides_jobs().is_ok_and(|hides| hides),
            "slurmdbd does not answer, or still runs without jobs in PrivateData; see its log",
        )
    }
}
