//! `sguard disable`, the reverse of `enable`. It is safe to run again.

use anyhow::{Context, Result, ensure};
use sguard_policy_file::Loaded;
use sguard_slurm::QueueEntry;
use sguard_slurm_config::SlurmConf;
use sguard_types::text::listed;

use crate::Say;
use crate::hosts::{HostOptions, Hosts};
use crate::slurm_files::{Draft, mention_sguard};
use crate::step::{Restart, Role, Step, drop_in_of, rsyslog};

/// Returns the hosts' names. With `force`, slurmctld is not asked anything, so it may be down.
pub fn disable(options: HostOptions, force: bool, say: Say) -> Result<Vec<String>> {
    let conf = SlurmConf::here()?;
    let hosts = Hosts::find(&conf, options, !force)?;

    // 1. No job may lose its protection, so all checks come before the first change.
    if !force {
        check_queue(&conf)?;
    }
    check_hosts(&hosts)?;

    // 2. Slurm unloads sguard before the daemons stop, as the plugin refuses jobs without them.
    restore_slurm(&hosts, &conf, force)?;

    // 3. A failure here is only a warning, because a `PrivateData` that stays does no harm.
    for host in conf.slurmdbd_hosts() {
        if let Err(cause) = hosts.run_on(host, &[Step::RestoreSlurmdbd]) {
            say(format!("warning: slurmdbd.conf on {host} was not restored: {cause:#}"))?;
        }
    }

    // 4. Nodes before controllers, which have to receive the nodes' last audit records.
    for role in [Role::Node, Role::Controller] {
        hosts.run(hosts.with_role(role), &steps_to_stop_services(role))?;
    }
    Ok(hosts.all.into_iter().map(|host| host.name).collect())
}

/// Fails while Slurm on this host needs sguard's files. The packages ask before their removal.
pub fn check_disabled() -> Result<()> {
    ensure!(
        !SlurmConf::here().is_ok_and(|conf| mention_sguard(&conf)),
        "Slurm is still configured to use sguard, and would fail without it; first run `sguard disable` on the controller"
    );
    Ok(())
}

fn check_queue(conf: &SlurmConf) -> Result<()> {
    let policy = Loaded::live(None).ok().map(|it| it.policy);
    let class_of = |job: &QueueEntry| policy.as_ref()?.classes.get(&job.class()?);
    let mut protected = QueueEntry::unfinished()?;
    protected.retain(|job| {
        class_of(job).is_some_and(|it| it.is_inherited() || it.enforces_node_requirements())
    });
    let jobs = listed(protected.iter().map(|job| &job.label));
    let remedy = "wait for it to end, or cancel it";
    ensure!(protected.is_empty(), "job {jobs} would go without its protections; {remedy}");
    ensure!(
        !Draft::has_added(conf, "ProctrackType") || QueueEntry::placed()?.is_empty(),
        "ProctrackType has to change back, and Slurm would lose track of running jobs; wait until none is running"
    );
    Ok(())
}

fn check_hosts(hosts: &Hosts) -> Result<()> {
    hosts.run(&hosts.all, &[Step::CheckRemovable]).map(drop).context("nothing was changed")
}

fn restore_slurm(hosts: &Hosts, conf: &SlurmConf, force: bool) -> Result<()> {
    let restarts_all = force
        || mention_sguard(conf)
        || sguard_slurm::running_config()?.lists("JobSubmitPlugins", "sguard");
    Restart { enables: false, restarts_all }.around(hosts, conf, || {
        // Again, because a job may have started before slurmctld stopped.
        check_hosts(hosts)?;
        Step::RestoreSlurm.run()?;
        Ok(vec![Step::RestoreSlurm])
    })
}

fn steps_to_stop_services(role: Role) -> Vec<Step> {
    let mut steps =
        vec![Step::systemctl(&["disable", "--now", role.daemon(), "sguard-doctor.timer"])];
    if role == Role::Controller {
        steps.push(Step::systemctl(&["disable", "--now", "sguard-canary.timer"]));
    }
    let units = [role.daemon(), "sguard-doctor", "sguard-canary"];
    steps.extend(units.map(|unit| Step::Remove(drop_in_of(unit))));
    steps.push(Step::Rsyslog(rsyslog::Task::Stop));
    steps
}
