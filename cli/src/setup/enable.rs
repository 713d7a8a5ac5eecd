//! `sguard enable`, on the controller and for the whole cluster. It is safe to run again, and does
//! not touch Slurm's files until every host is ready.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::json;
use sguard_audit_chain::{Keys, sender_configuration};
use sguard_policy::Policy;
use sguard_slurm::QueueEntry;
use sguard_slurm_config::SlurmConf;
use sguard_state::paths::{self, CENTRAL_DIR};
use sguard_types::Mode;
use sguard_types::text::listed;

use super::accounting::Accounting;
pub use super::hosts::Choice;
use super::hosts::{Host, Hosts, short};
use super::plan::Plan;
use super::scripts::wrappers_of;
use super::step::Role::{Controller, Login, Node};
use super::step::{self, Content, Step};
use super::switch::{RSYSLOG_HOST, Switch, daemon_of, drop_in_of, say, switch, wait_until};
use super::{backup, program};
use crate::Output;
use crate::policy::Loaded;

const CA_DIR: &str = "/etc/sguard/ca";

pub fn enable(choice: &Choice, out: &mut Output) -> Result<bool> {
    let conf = SlurmConf::here()?;
    let hosts = Hosts::of(&conf, choice, true)?;
    ensure!(paths::policy().exists(), "there is no policy; run `sguard init` first");
    let Loaded { text, policy } = Loaded::file(None)?;
    let mut warnings = Vec::new();
    if let Some(found) = sguard_setup::fit::on_cluster(&policy, &mut warnings).first() {
        anyhow::bail!(
            "{}; {}. `sguard policy check` lists all that is wrong",
            found.problem,
            found.remedy
        );
    }
    ensure!(
        conf.tracks_by_cgroup() || QueueEntry::placed()?.is_empty(),
        "ProctrackType has to change, and Slurm would lose track of the jobs that are running; wait until there are none"
    );
    hosts
        .take(&[Controller, Node, Login], |host| Ok(vec![Step::Check(host.role)]))
        .context("nothing is changed")?;
    let has_sensitive_class = policy.classes.values().any(|class| class.sensitive);
    ensure!(
        !(has_sensitive_class && conf.shows_jobs_by_label()),
        "nothing is changed: Slurm shows a job's name to all users with its MCS label; take privatedata out of MCSParameters"
    );
    if let Some(file) = conf.open_completion_log().filter(|_| has_sensitive_class) {
        anyhow::bail!(
            "nothing is changed: all users could read a job's name in {}; put JobCompLoc in a directory that only SlurmUser can enter",
            file.display()
        );
    }
    let accounting = Accounting::check(&conf, &hosts, has_sensitive_class, &mut warnings)
        .context("nothing is changed")?;

    warnings.iter().try_for_each(|text| say(out, format_args!("warning: {text}")))?;

    make_certificates(&hosts)?;
    let prepare = |host: &Host| {
        Ok([vec![Step::Policy(text.clone())], services(host, &conf, &policy)?].concat())
    };
    let printed = prepare_in_order(&hosts, prepare).context("Slurm is not changed")?;
    let senders = enrol(&hosts, &printed)?;
    // A backup controller verifies its copy too.
    let keys = Step::Write(copy_of(&paths::enrolled_keys(), &paths::enrolled_keys(), 0o644)?);
    hosts.take(&[Controller], |_| Ok(vec![keys.clone()])).context("Slurm is not changed")?;
    wait_until(
        "each host's records reach the controller; see rsyslog's log, and open TCP port 20514",
        || senders.iter().all(|host| Path::new(CENTRAL_DIR).join(host).exists()),
    )?;
    say(
        out,
        format_args!(
            "{} host(s) have the policy, and {} send signed records",
            printed.len(),
            senders.len()
        ),
    )?;

    accounting.hide_jobs(&conf, &hosts)?;
    crate::store::close_enforced(&hosts)?.iter().try_for_each(|line| say(out, line))?;
    let is_on = Plan::of(&conf)?.is_empty()
        && sguard_slurm::running_config()
            .map(|running| running.lists("JobSubmitPlugins", "sguard") && running.hides_jobs())?;
    switch(&hosts, &conf, Switch { is_on: true, restarts_slurmctld: !is_on }, || {
        step::take_all(&[Step::Configure])?;
        let copy = |file: PathBuf| Ok(Step::Write(copy_of(&file, &file, 0o755)?));
        wrappers_of(&SlurmConf::read(conf.file())?).map(copy).chain([Ok(Step::Configure)]).collect()
    })?;
    let enforced = Vec::from_iter(
        policy.classes.iter().filter(|(_, it)| it.mode == Mode::Enforce).map(|(name, _)| name),
    );
    match enforced.is_empty() {
        true => say(
            out,
            "it is on, and only observes; `sguard audit refusals` shows what it would refuse",
        )?,
        false => say(
            out,
            format_args!(
                "it is on, and enforces {}; `sguard doctor --canary` proves that",
                listed(&enforced)
            ),
        )?,
    }
    if out.json {
        out.document(&json!({ "hosts": Vec::from_iter(printed.keys()), "restarted": !is_on, "enforced": enforced }))?;
    }
    Ok(true)
}

/// Gives what each host has printed.
fn prepare_in_order(
    hosts: &Hosts,
    prepare: impl Fn(&Host) -> Result<Vec<Step>> + Sync,
) -> Result<BTreeMap<&str, String>> {
    let new_backups = backup::without_log(hosts)?;
    let is_new = |host: &Host| new_backups.contains(&host.name.as_str());
    // Controllers first, so that there is somebody to take the nodes' records.
    let mut printed = hosts.take_if(|it| it.role == Controller && !is_new(it), &prepare)?;
    printed.extend(hosts.take_if(|it| it.role != Controller, &prepare)?);
    new_backups.iter().try_for_each(|backup| backup::copy_log(backup))?;
    printed.extend(hosts.take_if(|it| it.role == Controller && is_new(it), &prepare)?);
    Ok(printed)
}

fn make_certificates(hosts: &Hosts) -> Result<()> {
    let servers = hosts.all.iter().filter(|host| host.role != Login).map(|host| &host.name);
    let new = Vec::from_iter(
        servers.filter(|name| !Path::new(CA_DIR).join(name).join("host.pem").exists()),
    );
    if !new.is_empty() {
        let script = include_str!("../../../slurm-conf/make-certificates.sh");
        step::run(
            Command::new("bash").args(["-c", script, "make-certificates.sh", CA_DIR]).args(new),
            "openssl",
        )?;
    }
    Ok(())
}

fn copy_of(from: &Path, file: &Path, mode: u32) -> Result<Content> {
    let text =
        fs::read_to_string(from).with_context(|| format!("cannot read {}", from.display()))?;
    Ok(Content { file: file.into(), text, mode })
}

fn services(host: &Host, conf: &SlurmConf, policy: &Policy) -> Result<Vec<Step>> {
    if host.role == Login {
        return Ok(Vec::new());
    }
    let content = |file: &str, text: String| Content { file: file.into(), text, mode: 0o644 };
    let (name, _) = conf.controller_hosts().next().context("slurm.conf names no controller")?;
    let controllers =
        conf.controller_hosts().map(|(name, address)| (name, address.unwrap_or(name)));
    let sender = sender_configuration(controllers, conf.is_controller(&host.name));
    let mut logging = vec![content(RSYSLOG_HOST, sender)];
    for file in ["ca.pem", "host.pem", "host.key"] {
        logging.push(copy_of(
            &Path::new(CA_DIR).join(&host.name).join(file),
            &Path::new("/etc/sguard/tls").join(file),
            0o600,
        )?);
    }

    let mut steps = vec![Step::Logging(logging)];
    // After its certificates.
    if host.role == Controller {
        let receiver = include_str!("../../../slurm-conf/rsyslog-controller.conf");
        let own = program("sguard")?;
        steps.push(Step::StartGathering(
            receiver.replace("/usr/local/bin/sguard", &own.to_string_lossy()),
        ));
    }
    let mut site = "[Service]\n".to_owned();
    if conf.file() != SlurmConf::usual_file()
        && (host.role == Controller || !conf.serves_configless())
    {
        site +=
            &format!("Environment={}\n", json!(format!("SLURM_CONF={}", conf.file().display())));
    }
    if host.role == Controller {
        site += &format!("ReadWritePaths={}\n", json!(conf.state_save_location()));
    }
    let mut units = vec![daemon_of(host), "sguard-doctor"];
    units.extend(
        (host.name == name && host.role == Controller && policy.canary.user.is_some())
            .then_some("sguard-canary"),
    );
    let drop_in = |unit: &&str| content(&drop_in_of(unit), site.clone());
    steps.extend(units.iter().map(drop_in).map(Step::Write));
    steps.push(Step::systemctl(&["daemon-reload"]));
    steps.push(Step::systemctl(&["enable", "--now", units[0]]));
    steps.extend(
        units[1..]
            .iter()
            .map(|unit| Step::systemctl(&["enable", "--now", &format!("{unit}.timer")])),
    );
    steps.push(Step::Keys);
    Ok(steps)
}

/// Gives the names that the hosts have in the log.
fn enrol(hosts: &Hosts, printed: &BTreeMap<&str, String>) -> Result<Vec<String>> {
    let mut senders = Vec::new();
    for (&name, text) in printed.iter().filter(|(_, text)| !text.trim().is_empty()) {
        let own = Keys::parse(text).map_err(|cause| anyhow!("the keys of {name}: {cause}"))?;
        for host in own.hosts() {
            let is_named = |it: &str| short(it).eq_ignore_ascii_case(host);
            let is_anothers =
                !is_named(name) && hosts.all.iter().any(|other| is_named(&other.name));
            ensure!(
                !is_anothers,
                "{name} has sent a key in the name of {host}; Slurm is not changed"
            );
        }
        senders.extend(text.split_whitespace().nth(1).map(String::from));
    }
    let all = Keys::parse(&String::from_iter(printed.values().map(String::as_str)))
        .map_err(anyhow::Error::msg)?;
    sguard_audit_chain::local::enroll(&all, &paths::enrolled_keys())?;
    Ok(senders)
}
