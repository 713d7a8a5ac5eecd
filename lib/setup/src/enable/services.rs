//! Gives every host the policy, and starts rsyslog and sguard's units on controllers and nodes.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::json;
use sguard_audit_chain::sender_configuration;
use sguard_policy::Policy;
use sguard_policy_file::Loaded;
use sguard_slurm_config::SlurmConf;
use sguard_state::paths::{CA_DIR, CENTRAL_DIR, TLS_DIR};

use super::{backup, copy_of};
use crate::hosts::{Host, Hosts, Outputs};
use crate::local::run;
use crate::step::Role::{Controller, Login};
use crate::step::{NewFile, Step, drop_in_of, rsyslog};

/// Makes a certificate for each controller and node that has none.
pub fn make_certificates(hosts: &Hosts) -> Result<()> {
    let senders = hosts.all.iter().filter(|host| host.role != Login).map(|host| &host.name);
    let has_certificate = |name: &str| Path::new(CA_DIR).join(name).join("host.pem").exists();
    let new = Vec::from_iter(senders.filter(|name| !has_certificate(name)));
    if new.is_empty() {
        return Ok(());
    }
    let script = include_str!("../../../../slurm-conf/make-certificates.sh");
    let mut bash = Command::new("bash");
    run(bash.args(["-c", script, "make-certificates.sh", CA_DIR]).args(new), "openssl")
}

/// Returns the public keys that the hosts have printed.
pub fn start<'h>(hosts: &'h Hosts, conf: &SlurmConf, loaded: &Loaded) -> Result<Outputs<'h>> {
    let steps = |host: &Host| {
        let mut steps = vec![Step::WritePolicy(loaded.text.clone())];
        if host.role != Login {
            steps.extend(rsyslog_steps(host, conf)?);
            steps.extend(systemd_steps(host, conf, &loaded.policy));
            steps.push(Step::PrintKeys);
        }
        Ok(steps)
    };
    let (controllers, new_backups) = backup::split_off_new(hosts)?;
    // Controllers first, so that the nodes' records have a receiver.
    let mut keys = hosts.run_each(controllers, steps)?;
    keys.extend(hosts.run_each(hosts.all.iter().filter(|it| it.role != Controller), steps)?);
    // Every host now queues its records for a new backup, so none is lost after the copy.
    for Host { name, .. } in &new_backups {
        backup::copy_log(name).with_context(|| format!("cannot copy {CENTRAL_DIR} to {name}"))?;
    }
    keys.extend(hosts.run_each(new_backups, steps)?);
    Ok(keys)
}

fn rsyslog_steps(host: &Host, conf: &SlurmConf) -> Result<Vec<Step>> {
    let controllers =
        conf.controller_hosts().map(|(name, address)| (name, address.unwrap_or(name)));
    let text = sender_configuration(controllers, conf.is_controller(&host.name));
    let mut files = vec![NewFile { path: rsyslog::SENDER_CONF.into(), text, mode: 0o644 }];
    for name in ["ca.pem", "host.pem", "host.key"] {
        let from = Path::new(CA_DIR).join(&host.name).join(name);
        files.push(copy_of(&from, &Path::new(TLS_DIR).join(name), 0o600)?);
    }
    let mut steps = vec![Step::Rsyslog(rsyslog::Task::StartSending(files))];
    // Second, because the receiver uses the same certificates.
    if host.role == Controller {
        steps.push(Step::Rsyslog(rsyslog::Task::StartReceiving));
    }
    Ok(steps)
}

fn systemd_steps(host: &Host, conf: &SlurmConf, policy: &Policy) -> Vec<Step> {
    let is_controller = host.role == Controller;
    let is_primary = conf.controller_hosts().next().is_some_and(|(name, _)| name == host.name);
    let mut timers = vec!["sguard-doctor"];
    if is_controller && is_primary && policy.canary.user.is_some() {
        timers.push("sguard-canary");
    }
    // systemd reads a JSON string as one quoted value.
    let mut text = "[Service]\n".to_owned();
    if conf.file != SlurmConf::usual_file() && (is_controller || !conf.serves_configless()) {
        let variable = format!("SLURM_CONF={}", conf.file.display());
        text += &format!("Environment={}\n", json!(variable));
    }
    if is_controller {
        text += &format!("ReadWritePaths={}\n", json!(conf.state_save_location()));
    }
    let drop_in =
        |unit| Step::Write(NewFile { path: drop_in_of(unit), text: text.clone(), mode: 0o644 });
    let enable = |unit: &str| Step::systemctl(&["enable", "--now", unit]);

    let mut steps = vec![drop_in(host.role.daemon())];
    steps.extend(timers.iter().map(|unit| drop_in(unit)));
    steps.extend([Step::systemctl(&["daemon-reload"]), enable(host.role.daemon())]);
    steps.extend(timers.iter().map(|unit| enable(&format!("{unit}.timer"))));
    steps
}
