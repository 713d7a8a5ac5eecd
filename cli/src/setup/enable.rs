//! `sguard enable` and `disable`, on the controller and for the whole cluster. Both are safe to run
//! again, and neither touches Slurm's files until every host is ready.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::json;
use sguard_audit::{CENTRAL_DIR, Keys};
use sguard_host::audit::keys_file;
use sguard_policy::text::listed;
use sguard_policy::{Class, Mode, Policy};
use sguard_slurm::{QueueEntry, SlurmConf, read_layout};

pub use super::hosts::Choice;
use super::hosts::{Host, Hosts, short};
use super::plan::{Plan, wrappers_of};
use super::step::Role::{Controller, Login, Node};
use super::step::{self, Content, Step};
use super::{names_sguard, program};
use crate::Output;
use crate::audit::keys;
use crate::policy::{Loaded, check};

const CA_DIR: &str = "/etc/sguard/ca";
const RSYSLOG_HOST: &str = "/etc/rsyslog.d/sguard-host.conf";
const RSYSLOG_CONTROLLER: &str = "/etc/rsyslog.d/sguard-controller.conf";
const PATIENCE: Duration = Duration::from_secs(60);

fn say(out: &mut Output, text: impl std::fmt::Display) -> Result<()> {
    if !out.json {
        out.line(format_args!("sguard: {text}"))?;
    }
    Ok(out.to.flush()?)
}

fn daemon_of(host: &Host) -> &'static str {
    if host.role == Controller { "sguard-controld" } else { "sguard-healthd" }
}

pub fn enable(choice: &Choice, out: &mut Output) -> Result<bool> {
    let conf = SlurmConf::read(&SlurmConf::locate())?;
    let hosts = Hosts::of(&conf, choice)?;
    ensure!(SlurmConf::policy_file().exists(), "there is no policy; run `sguard init` first");
    let Loaded { text, policy } = Loaded::file(None)?;
    if let Some(found) = check::on_cluster(&policy, &mut Vec::new()).first() {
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

    make_certificates(&hosts)?;
    // The controller first, so that there is somebody to take the nodes' records.
    let prepare = |host: &Host| {
        Ok([vec![Step::Policy(text.clone())], services(host, &conf, &policy)?].concat())
    };
    let mut printed = hosts.take(&[Controller], prepare).context("Slurm is not changed")?;
    printed.extend(hosts.take(&[Node, Login], prepare).context("Slurm is not changed")?);
    let senders = enrol(&hosts, &printed)?;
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

    let is_on = Plan::of(&conf)?.is_empty()
        && SlurmConf::ask_controller()?.lists("JobSubmitPlugins", "sguard");
    let configure = || {
        step::take_all(&[Step::Configure])?;
        let wrappers = wrappers_of(&SlurmConf::read(conf.file())?)
            .map(|file| Ok(Step::Write(copy_of(&file, &file, 0o755)?)))
            .collect::<Result<Vec<_>>>()?;
        hosts
            .take(&[Controller, Node, Login], |_| Ok([&wrappers[..], &[Step::Configure]].concat()))
            .map(drop)
    };
    match is_on {
        true => configure()?,
        false => with_slurm_restarted(&hosts, &conf, configure)?,
    }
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

/// Without slurmctld no job starts on a node that is half ready. Running jobs go on.
fn with_slurm_restarted(
    hosts: &Hosts,
    conf: &SlurmConf,
    change: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let on = |role, verb, unit| {
        hosts.take(&[role], |_| Ok(vec![Step::systemctl(&[verb, unit])])).map(drop)
    };
    let restart_nodes = |is_due: bool| if is_due { on(Node, "restart", "slurmd") } else { Ok(()) };
    // A configless node needs slurmctld to start.
    let changed = on(Controller, "stop", "slurmctld")
        .and_then(|()| change())
        .and_then(|()| restart_nodes(!conf.serves_configless()));
    let started = on(Controller, "start", "slurmctld")
        .and_then(|()| wait_until("slurmctld answers; see its log", || read_layout().is_ok()));
    changed.context("mend that, restart slurmd there, and run this again").and(started)?;
    restart_nodes(conf.serves_configless())
}

fn wait_until(what: &str, holds: impl Fn() -> bool) -> Result<()> {
    let started = Instant::now();
    while !holds() {
        ensure!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(100));
    }
    Ok(())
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
    let (name, address) =
        conf.controller_hosts().next().context("slurm.conf names no controller")?;
    let sender = include_str!("../../../slurm-conf/rsyslog-host.conf")
        .replace(r#"target="controller""#, &format!("target={}", json!(address.unwrap_or(name))))
        .replace(r#"Peer="controller""#, &format!("Peer={}", json!(name)));
    let mut logging = vec![content(RSYSLOG_HOST, sender)];
    // The site may have had it call its SIEM since.
    if host.name == name && !Path::new(RSYSLOG_CONTROLLER).exists() {
        let receiver = include_str!("../../../slurm-conf/rsyslog-controller.conf");
        logging.push(content(
            RSYSLOG_CONTROLLER,
            receiver.replace("/usr/local/bin/sguard", &program("sguard")?.to_string_lossy()),
        ));
    }
    for file in ["ca.pem", "host.pem", "host.key"] {
        logging.push(copy_of(
            &Path::new(CA_DIR).join(&host.name).join(file),
            &Path::new("/etc/sguard/tls").join(file),
            0o600,
        )?);
    }

    let mut steps = vec![Step::Logging(logging)];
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
    let drop_in = |unit: &&str| {
        content(&format!("/etc/systemd/system/{unit}.service.d/site.conf"), site.clone())
    };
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
    keys::add(&all, &keys_file()).map(|_| senders)
}

pub fn disable(choice: &Choice, out: &mut Output) -> Result<bool> {
    let conf = SlurmConf::read(&SlurmConf::locate())?;
    let hosts = Hosts::of(&conf, choice)?;
    let policy = Loaded::live(None).ok().map(|it| it.policy);
    let is_guarded = |class: &Class| class.mode == Mode::Enforce && class.sensitive;
    let class_of = |job: &QueueEntry| policy.as_ref()?.classes.get(&job.class()?);
    let waiting = QueueEntry::all()?
        .into_iter()
        .flatten()
        .filter(|job| class_of(job).is_some_and(is_guarded));
    let waiting = Vec::from_iter(waiting.map(|job| job.label));
    ensure!(
        waiting.is_empty(),
        "job {} would go without its protections; wait for its end or cancel it, or put its class in observe mode",
        listed(waiting)
    );
    let check_unused =
        || hosts.take(&[Node], |_| Ok(vec![Step::CheckUnused])).context("nothing is changed");
    check_unused()?;
    if names_sguard(&conf) || SlurmConf::ask_controller()?.lists("JobSubmitPlugins", "sguard") {
        with_slurm_restarted(&hosts, &conf, || {
            // One may have started since.
            check_unused()?;
            step::take_all(&[Step::Unconfigure])?;
            hosts.take(&[Controller, Node, Login], |_| Ok(vec![Step::Unconfigure])).map(drop)
        })?;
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
            steps.extend([RSYSLOG_HOST, RSYSLOG_CONTROLLER].map(|file| Step::Remove(file.into())));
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

/// For the packages, which must not go while Slurm needs their files.
pub fn check_off() -> Result<bool> {
    let is_on = SlurmConf::read(&SlurmConf::locate()).is_ok_and(|conf| names_sguard(&conf));
    ensure!(
        !is_on,
        "Slurm's files still name sguard, and Slurm would fail without it; first run `sguard disable` on the controller"
    );
    Ok(true)
}
