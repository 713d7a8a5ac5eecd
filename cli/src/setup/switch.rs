//! What `sguard enable` and `disable` share: the services' files, and the restart of Slurm.

use std::io::Write;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sguard_slurm::read_layout;
use sguard_slurm_config::SlurmConf;

use super::hosts::{Host, Hosts};
use super::step::Role::{Controller, Login, Node};
use super::step::Step;
use crate::Output;

pub const RSYSLOG_HOST: &str = "/etc/rsyslog.d/sguard-host.conf";
pub const RSYSLOG_CONTROLLER: &str = "/etc/rsyslog.d/sguard-controller.conf";
/// It keeps the site's edits while sguard is off.
pub const RSYSLOG_CONTROLLER_OFF: &str = "/etc/rsyslog.d/sguard-controller.off";
const PATIENCE: Duration = Duration::from_secs(60);

pub fn say(out: &mut Output, text: impl std::fmt::Display) -> Result<()> {
    if !out.json {
        out.line(format_args!("sguard: {text}"))?;
    }
    Ok(out.to.flush()?)
}

pub fn daemon_of(host: &Host) -> &'static str {
    if host.role == Controller { "sguard-controld" } else { "sguard-healthd" }
}

pub fn drop_in_of(unit: &str) -> String {
    format!("/etc/systemd/system/{unit}.service.d/site.conf")
}

pub struct Switch {
    pub is_on: bool,
    pub restarts_slurmctld: bool,
}

/// `change` edits the controller's files, and gives the steps for the other hosts'. While slurmctld
/// is stopped no job starts on a node that is half ready, and running jobs go on.
pub fn switch(
    hosts: &Hosts,
    conf: &SlurmConf,
    to: Switch,
    change: impl FnOnce() -> Result<Vec<Step>>,
) -> Result<()> {
    let controllers = |verb| match to.restarts_slurmctld {
        true => {
            hosts.take(&[Controller], |_| Ok(vec![Step::systemctl(&[verb, "slurmctld"])])).map(drop)
        }
        false => Ok(()),
    };
    let settle = Step::Settle { is_on: to.is_on, always: to.restarts_slurmctld };
    // A configless node needs slurmctld to start.
    let is_later = conf.serves_configless();
    let changed = controllers("stop").and_then(|()| change()).and_then(|steps| {
        hosts.take(&[Controller, Node, Login], |host| {
            Ok(steps
                .iter()
                .chain((host.role == Node && !is_later).then_some(&settle))
                .cloned()
                .collect())
        })
    });
    let started = controllers("start")
        .and_then(|()| wait_until("slurmctld answers; see its log", || read_layout().is_ok()));
    let settled = (is_later && started.is_ok())
        .then(|| hosts.take(&[Node], |_| Ok(vec![settle.clone()])))
        .transpose();
    changed
        .and(settled)
        .context("jobs can fail there until you mend this and run the command again")
        .and(started)
}

pub fn wait_until(what: &str, holds: impl Fn() -> bool) -> Result<()> {
    let started = Instant::now();
    while !holds() {
        ensure!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}
