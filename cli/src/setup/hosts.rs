//! The cluster's hosts, and steps on many of them at once, through root's ssh.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::sync::Mutex;
use std::thread;

use anyhow::{Context, Result, ensure};
use sguard_slurm::Node;
use sguard_slurm_config::SlurmConf;
use sguard_sys::thread::locked;
use sguard_sys::tool::Limits;
use sguard_types::host_list;
use sguard_types::text::{printable, quoted};

use super::plan::word;
use super::program;
use super::step::{self, Role, Step};

const AT_ONCE: usize = 32;
const MOST_FAILURES_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Choice {
    /// The hosts that only submit jobs, such as login[1-2]
    #[arg(long, value_name = "HOSTS")]
    login: Option<String>,
    /// Nodes to leave out, which must be drained or down. Run this again before they return
    #[arg(long, value_name = "NODES")]
    without: Option<String>,
}

pub struct Host {
    pub name: String,
    pub role: Role,
}

/// Controllers first. A host that has two roles comes twice.
pub struct Hosts {
    pub all: Vec<Host>,
    /// For a site whose slurm.conf is found only through the environment.
    conf_file: Option<String>,
}

impl Hosts {
    pub fn of(conf: &SlurmConf, choice: &Choice, asks_slurmctld: bool) -> Result<Self> {
        ensure!(nix::unistd::geteuid().is_root(), "this needs root");
        let first = conf.controller_hosts().next().map(|(name, _)| name).unwrap_or_default();
        ensure!(is_here(first), "run this on the controller, {first}");
        let expand = |list: &Option<String>| {
            list.as_deref().map_or(Ok(Vec::new()), host_list::expand).map_err(anyhow::Error::msg)
        };
        // Without slurmctld, no node takes jobs.
        let mut nodes = match asks_slurmctld {
            true => Node::all()
                .context("slurmctld has to be running")?
                .into_iter()
                .map(|(node, it)| (node, it.is_out() || it.is("down")))
                .collect(),
            false => BTreeMap::from_iter(conf.node_names().map(|node| (node, true))),
        };
        let host_names = conf.of_nodes("NodeHostname");
        for node in expand(&choice.without)? {
            let is_out = nodes
                .remove(&node)
                .with_context(|| format!("there is no node {}", quoted(&node)))?;
            ensure!(is_out, "{node} takes jobs, so it cannot be left out; drain it first");
        }
        let nodes = BTreeSet::from_iter(
            nodes.into_keys().map(|node| host_names.get(&node).cloned().unwrap_or(node)),
        );
        let all = (conf
            .controller_hosts()
            .map(|(name, _)| Host { name: name.into(), role: Role::Controller }))
        .chain(nodes.into_iter().map(|name| Host { name, role: Role::Node }))
        .chain(expand(&choice.login)?.into_iter().map(|name| Host { name, role: Role::Login }));
        let is_unusual = conf.file() != SlurmConf::usual_file() && !conf.serves_configless();
        Ok(Self {
            all: all.collect(),
            conf_file: is_unusual.then(|| conf.file().display().to_string()),
        })
    }

    /// Gives what each host has printed. A failure on one does not keep the others from their steps.
    pub fn take(
        &self,
        roles: &[Role],
        steps: impl Fn(&Host) -> Result<Vec<Step>> + Sync,
    ) -> Result<BTreeMap<&str, String>> {
        self.take_if(|host| roles.contains(&host.role), steps)
    }

    pub fn take_if(
        &self,
        is_chosen: impl Fn(&Host) -> bool + Send,
        steps: impl Fn(&Host) -> Result<Vec<Step>> + Sync,
    ) -> Result<BTreeMap<&str, String>> {
        self.take_on(self.all.iter().filter(move |host| is_chosen(host)), steps)
    }

    /// On `only`, or on every host; once on a host that has two roles.
    pub fn take_once(&self, only: Option<&str>, steps: &[Step]) -> Result<BTreeMap<&str, String>> {
        let mut seen = BTreeSet::new();
        let hosts = self.all.iter().filter(|it| only.is_none_or(|only| only == it.name));
        self.take_on(hosts.filter(move |it| seen.insert(&it.name)), |_| Ok(steps.to_vec()))
    }

    fn take_on<'h>(
        &'h self,
        hosts: impl Iterator<Item = &'h Host> + Send,
        steps: impl Fn(&Host) -> Result<Vec<Step>> + Sync,
    ) -> Result<BTreeMap<&'h str, String>> {
        let (waiting, results) = (Mutex::new(hosts), Mutex::new(Vec::new()));
        let work = || {
            for host in std::iter::from_fn(|| locked(&waiting).next()) {
                let result = steps(host).and_then(|steps| self.on(&host.name, &steps));
                locked(&results).push((host.name.as_str(), result));
            }
        };
        thread::scope(|scope| (0..AT_ONCE).for_each(|_| drop(scope.spawn(work))));

        let (mut printed, mut failures) = (BTreeMap::new(), BTreeSet::new());
        for (name, result) in std::mem::take(&mut *locked(&results)) {
            match result {
                Ok(text) => drop(printed.insert(name, text)),
                Err(error) => drop(
                    failures
                        .insert(format!("\n  {name}: {}", printable(&format!("{error:#}"), 500))),
                ),
            }
        }
        let shown =
            String::from_iter(failures.iter().take(MOST_FAILURES_SHOWN).map(String::as_str));
        ensure!(failures.is_empty(), "on {} host(s):{shown}", failures.len());
        Ok(printed)
    }

    pub fn on(&self, name: &str, steps: &[Step]) -> Result<String> {
        if is_here(name) {
            return step::take_all(steps);
        }
        let mut ssh = sguard_by_ssh(name, self.conf_file.as_deref(), "host-steps")?;
        let output = Limits::seconds(1800)
            .output_for(&mut ssh, &serde_json::to_vec(steps)?)
            .context("cannot run ssh")?;
        let said = String::from_utf8_lossy(&output.stderr);
        let remedy = match output.status.code() {
            Some(255) => {
                "; root needs ssh to it without a password, though a node that is drained can be left out with --without"
            }
            Some(127) => "; install sguard's package there",
            _ => "",
        };
        ensure!(output.status.success(), "{}{remedy}", said.trim().trim_start_matches("sguard: "));
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }
}

/// It hands the words that follow to a shell on `host`.
pub fn ssh(host: &str) -> Command {
    let mut ssh = Command::new("ssh");
    ssh.args(["-o", "BatchMode=yes", "-o", "ConnectTimeout=20", "--", host]);
    ssh
}

/// This program on another host, where it lies in the same place.
pub fn sguard_by_ssh(host: &str, conf_file: Option<&str>, verb: &str) -> Result<Command> {
    let mut ssh = ssh(host);
    ssh.args(
        conf_file.iter().flat_map(|file| ["env".into(), format!("SLURM_CONF={}", word(file))]),
    );
    ssh.arg(word(&program("sguard")?.to_string_lossy())).arg(verb);
    Ok(ssh)
}

pub fn short(name: &str) -> &str {
    name.split('.').next().unwrap_or_default()
}

pub fn is_here(name: &str) -> bool {
    name == "localhost" || sguard_sys::host_name().is_ok_and(|own| own == short(name))
}
