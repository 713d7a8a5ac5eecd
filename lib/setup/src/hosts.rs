//! Lists the cluster's hosts, and runs steps on many of them at once through root's ssh.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::sync::Mutex;
use std::{io, iter, thread};

use anyhow::{Context, Result, bail, ensure};
use sguard_slurm::Node;
use sguard_slurm_config::SlurmConf;
use sguard_sys::thread::locked;
use sguard_sys::tool::Limits;
use sguard_types::host_list;
use sguard_types::text::{counted, printable, quoted};

use crate::MOST_SHOWN;
use crate::local::{is_root, program, shell_word};
use crate::step::{self, Role, Step};

const HOSTS_AT_ONCE: usize = 32;

/// What Slurm cannot tell about the hosts. Each is a Slurm host list, such as `login[1-2]`.
#[derive(Clone, Copy)]
pub struct HostOptions<'a> {
    /// The hosts that only submit jobs.
    pub login: Option<&'a str>,
    /// Nodes to skip, which must be drained or down.
    pub without: Option<&'a str>,
}

pub(crate) struct Host {
    pub name: String,
    pub role: Role,
}

/// Each host's name, with what its steps have printed.
pub(crate) type Outputs<'h> = Vec<(&'h str, String)>;

pub(crate) struct Hosts {
    /// Controllers first. A host that has two roles is listed twice.
    pub all: Vec<Host>,
    /// The path of slurm.conf, if the other hosts would find it only through `SLURM_CONF`.
    slurm_conf: Option<String>,
}

impl Hosts {
    /// Without `asks_slurmctld`, the nodes are those in slurm.conf.
    pub fn find(conf: &SlurmConf, options: HostOptions, asks_slurmctld: bool) -> Result<Self> {
        ensure!(is_root(), "this needs root");
        let primary = conf.controller_hosts().next().map(|(name, _)| name).unwrap_or_default();
        ensure!(is_this_host(primary), "run this on the controller, {primary}");
        let expand = |list: Option<&str>| {
            list.map_or(Ok(Vec::new()), host_list::expand).map_err(anyhow::Error::msg)
        };
        let mut takes_jobs: BTreeMap<String, bool> = if asks_slurmctld {
            let nodes = Node::all().context("slurmctld has to be running")?.into_iter();
            nodes.map(|(name, node)| (name, !node.is_out() && !node.is("down"))).collect()
        } else {
            conf.node_names().map(|name| (name, false)).collect()
        };
        // sinfo leaves out a node that is in no partition, as a new shell node is.
        let policy = sguard_policy_file::load(&conf.beside("sguard.toml")).ok();
        let shell_nodes = policy.iter().flat_map(|it| &it.shell.nodes).flat_map(|it| it.names());
        for node in shell_nodes.filter(|node| conf.node_names().any(|it| it == *node)) {
            takes_jobs.entry(node).or_default();
        }
        for node in expand(options.without)? {
            match takes_jobs.remove(&node) {
                None => bail!("there is no node {}", quoted(&node)),
                Some(true) => bail!("{node} takes jobs, so it cannot be left out; drain it first"),
                Some(false) => {}
            }
        }
        let host_names = conf.of_nodes("NodeHostname", takes_jobs.keys().map(String::as_str));
        let nodes = takes_jobs.into_keys().map(|it| host_names.get(&it).cloned().unwrap_or(it));
        let all = (conf.controller_hosts().map(|(name, _)| (name.into(), Role::Controller)))
            .chain(BTreeSet::from_iter(nodes).into_iter().map(|name| (name, Role::Node)))
            .chain(expand(options.login)?.into_iter().map(|name| (name, Role::Login)));
        let needs_path = conf.file != SlurmConf::usual_file() && !conf.serves_configless();
        Ok(Self {
            all: all.map(|(name, role)| Host { name, role }).collect(),
            slurm_conf: needs_path.then(|| conf.file.display().to_string()),
        })
    }

    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &Host> {
        self.all.iter().filter(move |host| host.role == role)
    }

    /// Each host once, whatever its roles.
    pub fn distinct(&self) -> impl Iterator<Item = &Host> {
        let mut seen = BTreeSet::new();
        self.all.iter().filter(move |host| seen.insert(&host.name))
    }

    pub fn run<'h>(
        &self,
        hosts: impl IntoIterator<Item = &'h Host>,
        steps: &[Step],
    ) -> Result<Outputs<'h>> {
        self.run_each(hosts, |_| Ok(steps.to_vec()))
    }

    /// A failure on one host does not stop the others. The error lists the hosts that failed.
    pub fn run_each<'h>(
        &self,
        hosts: impl IntoIterator<Item = &'h Host>,
        steps_for: impl Fn(&Host) -> Result<Vec<Step>> + Sync,
    ) -> Result<Outputs<'h>> {
        let waiting = Mutex::new(Vec::from_iter(hosts).into_iter());
        let (outputs, failures) = (Mutex::new(Vec::new()), Mutex::new(BTreeSet::new()));
        let work = || {
            for host @ Host { name, .. } in iter::from_fn(|| locked(&waiting).next()) {
                match steps_for(host).and_then(|steps| self.run_on(name, &steps)) {
                    Ok(output) => locked(&outputs).push((name.as_str(), output)),
                    Err(error) => {
                        let error = printable(&format!("{error:#}"), 500);
                        locked(&failures).insert(format!("\n  {name}: {error}"));
                    }
                }
            }
        };
        thread::scope(|scope| (0..HOSTS_AT_ONCE).for_each(|_| drop(scope.spawn(work))));

        let failures = locked(&failures);
        let shown = String::from_iter(failures.iter().take(MOST_SHOWN).map(String::as_str));
        ensure!(failures.is_empty(), "{} failed:{shown}", counted(failures.len(), "host"));
        Ok(std::mem::take(&mut locked(&outputs)))
    }

    /// Returns what the steps have printed.
    pub fn run_on(&self, host: &str, steps: &[Step]) -> Result<String> {
        if is_this_host(host) {
            return step::run_all(steps);
        }
        let mut ssh = sguard_on(host, self.slurm_conf.as_deref(), "host-steps")?;
        let output = Limits::seconds(1800).output_for(&mut ssh, &serde_json::to_vec(steps)?);
        let output = output.context("cannot run ssh")?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        let cause = stderr.trim().trim_start_matches("sguard: ");
        let remedy = match output.status.code() {
            Some(255) => {
                "; root needs passwordless ssh to every host; skip a drained node with --without"
            }
            Some(127) => "; install sguard's package on that host",
            _ => "",
        };
        ensure!(output.status.success(), "{cause}{remedy}");
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }
}

/// ssh passes further arguments to a shell on `host`, so they have to be escaped.
pub(crate) fn ssh(host: &str) -> Command {
    let mut ssh = Command::new("ssh");
    ssh.args(["-o", "BatchMode=yes", "-o", "ConnectTimeout=20", "--", host]);
    ssh
}

/// `sguard SUBCOMMAND` on another host, where the program must have the same path as here.
pub fn sguard_on(host: &str, slurm_conf: Option<&str>, subcommand: &str) -> io::Result<Command> {
    let mut ssh = ssh(host);
    if let Some(file) = slurm_conf {
        ssh.args(["env", &format!("SLURM_CONF={}", shell_word(file))]);
    }
    ssh.args([&shell_word(&program("sguard")?.to_string_lossy()), subcommand]);
    Ok(ssh)
}

pub(crate) fn without_domain(host: &str) -> &str {
    host.split('.').next().unwrap_or_default()
}

pub fn is_this_host(name: &str) -> bool {
    name == "localhost" || sguard_sys::host_name().is_ok_and(|own| own == without_domain(name))
}
