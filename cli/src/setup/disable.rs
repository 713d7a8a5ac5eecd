//! `sguard disable`: the reverse of `enable`, and as safe to run again.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use sguard_slurm::QueueEntry;
use sguard_slurm_config::SlurmConf;
use sguard_types::text::listed;

use super::edit::Draft;
use super::hosts::{Choice, Hosts};
use super::step::Role::{Controller, Login, Node};
use super::step::{self, Step};
use super::switch::{
    RSYSLOG_CONTROLLER, RSYSLOG_CONTROLLER_OFF, RSYSLOG_HOST, Switch, daemon_of, drop_in_of, say,
    switch,
};
use super::{accounting, names_sguard};
use crate::Output;
use crate::policy::Loaded;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    hosts: Choice,
    /// Do not ask slurmctld, as when it will not start. Sensitive jobs in its queue then run unprotected
    #[arg(long)]
    force: bool,
    /// Only tell whether it is off here, so that its files may go
    #[arg(long)]
    pub check: bool,
}

pub fn run(arguments: &Arguments, out: &mut Output) -> Result<bool> {
    if arguments.check {
        return check_off();
    }
    let conf = SlurmConf::here()?;
    let hosts = Hosts::of(&conf, &arguments.hosts, !arguments.force)?;
    if !arguments.force {
        check_queue(&conf)?;
    }
    let check_unused = || {
        hosts
            .take(&[Controller, Node, Login], |_| Ok(vec![Step::CheckUnused]))
            .context("nothing is changed")
    };
    check_unused()?;
    let is_on = arguments.force
        || names_sguard(&conf)
        || sguard_slurm::running_config()?.lists("JobSubmitPlugins", "sguard");
    switch(&hosts, &conf, Switch { is_on: false, restarts_slurmctld: is_on }, || {
        // A job may have started since.
        check_unused()?;
        step::take_all(&[Step::Unconfigure]).map(|_| vec![Step::Unconfigure])
    })?;
    for text in accounting::take_back(&conf, &hosts) {
        say(out, format_args!("warning: {text}"))?;
    }
    for role in [Node, Controller] {
        hosts.take(&[role], |host| {
            let mut steps = vec![Step::systemctl(&[
                "disable",
                "--now",
                daemon_of(host),
                "sguard-doctor.timer",
            ])];
            steps.extend(
                (role == Controller)
                    .then(|| Step::systemctl(&["disable", "--now", "sguard-canary.timer"])),
            );
            let drop_ins = [daemon_of(host), "sguard-doctor", "sguard-canary"].map(drop_in_of);
            steps.extend(
                drop_ins
                    .into_iter()
                    .chain([RSYSLOG_HOST.into()])
                    .map(|file| Step::Remove(file.into())),
            );
            steps.push(Step::Rename(RSYSLOG_CONTROLLER.into(), RSYSLOG_CONTROLLER_OFF.into()));
            steps.push(Step::systemctl(&["restart", "rsyslog"]));
            Ok(steps)
        })?;
    }
    say(
        out,
        "it is off, and Slurm has its own settings back; the policy, the keys and the audit log stay",
    )?;
    if out.json {
        out.document(&json!({ "hosts": Vec::from_iter(hosts.all.iter().map(|host| &host.name)) }))?;
    }
    Ok(true)
}

fn check_queue(conf: &SlurmConf) -> Result<()> {
    let policy = Loaded::live(None).ok().map(|it| it.policy);
    let class_of = |job: &QueueEntry| policy.as_ref()?.classes.get(&job.class()?);
    let guarded = QueueEntry::unfinished()?.into_iter().filter(|job| {
        class_of(job).is_some_and(|it| it.is_inherited() || it.enforces_node_requirements())
    });
    let guarded = Vec::from_iter(guarded.map(|job| job.label));
    ensure!(
        guarded.is_empty(),
        "job {} would go without its protections; wait for its end or cancel it",
        listed(guarded)
    );
    ensure!(
        !Draft::has_added(conf, "ProctrackType") || QueueEntry::placed()?.is_empty(),
        "ProctrackType goes back, and Slurm would lose track of the jobs that are running; wait until there are none"
    );
    Ok(())
}

/// For the packages, which must not go while Slurm needs their files.
fn check_off() -> Result<bool> {
    let is_on = SlurmConf::here().is_ok_and(|conf| names_sguard(&conf));
    ensure!(
        !is_on,
        "Slurm's files still name sguard, and Slurm would fail without it; first run `sguard disable` on the controller"
    );
    Ok(true)
}
