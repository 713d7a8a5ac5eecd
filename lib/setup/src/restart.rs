//! Changes Slurm's files on every host and restarts Slurm, for `enable` and `disable`.

use anyhow::{Context, Result};
use sguard_slurm::read_layout;
use sguard_slurm_config::SlurmConf;

use crate::hosts::Hosts;
use crate::local::wait_until;
use crate::step::Role::{Controller, Node};
use crate::step::{Restart, Step};

impl Restart {
    /// `edit` changes the controller's files, and returns the steps that change the other hosts'.
    pub fn around(
        self,
        hosts: &Hosts,
        conf: &SlurmConf,
        edit: impl FnOnce() -> Result<Vec<Step>>,
    ) -> Result<()> {
        let slurmctld = |verb| {
            let controllers = hosts.with_role(Controller).filter(|_| self.restarts_all);
            hosts.run(controllers, &[Step::systemctl(&[verb, "slurmctld"])])
        };
        let slurmd = [Step::RestartSlurmd(self)];
        let is_configless = conf.serves_configless();

        // While slurmctld is stopped, running jobs go on, and none starts on a half-ready node.
        let changed = slurmctld("stop").and_then(|_| edit()).and_then(|steps| {
            hosts.run_each(&hosts.all, |host| match host.role {
                Node if !is_configless => Ok([&steps[..], &slurmd].concat()),
                _ => Ok(steps.clone()),
            })
        });
        // Also after a failure, so that the cluster is not left without its controller.
        let started = slurmctld("start").and_then(|_| {
            wait_until(|| read_layout().is_ok(), "slurmctld does not answer; see its log")
        });
        // A configless slurmd gets its files from slurmctld, so it can restart only now.
        let late_nodes = hosts.with_role(Node).filter(|_| is_configless && started.is_ok());
        let restarted = hosts.run(late_nodes, &slurmd);
        (changed.and(restarted))
            .context("jobs can fail until you fix this and run the command again")
            .and(started)
    }
}
