//! Process 1 of the cluster: builds it, runs the user's command, and takes everything with it.

use std::fs;
use std::path::Path;
use std::process::{Child, Command};

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{Pid, getpid};
use sguard_policy_file::snapshot::read_snapshot;
use sguard_state::paths;

use crate::cgroup::Layout;
use crate::host::{BRIDGE, give_addresses, pid_file};
use crate::install::{Payload, SELF};
use crate::release::OtherSlurm;
use crate::site::{self, BACKUP, CONTROLLER, Host, LOG_DIR, OTHER_HOSTS, SHELL_NODE, STATE_DIR};
use crate::system::{self, background, command_or_shell, reap_until, wait_until};
use crate::{Cluster, accounting, logging, machine, root};

pub fn run(cgroup: &str, cluster: &Cluster) -> Result<u8> {
    ensure!(getpid().as_raw() == 1, "this step is the sandbox's own");
    set_pdeathsig(Signal::SIGKILL)?;
    umask(Mode::from_bits_truncate(0o022));
    let other = OtherSlurm::named(cluster.slurm.as_deref())?;
    let (layout, payload) = (Layout::of_machine()?, Payload::gather(cluster, other.as_ref())?);
    unshare(
        CloneFlags::CLONE_NEWNS
            | CloneFlags::CLONE_NEWNET
            | CloneFlags::CLONE_NEWUTS
            | CloneFlags::CLONE_NEWIPC,
    )?;
    root::build_and_enter(layout, cgroup, other.as_ref())?;
    payload.install()?;
    site::configure(layout, cluster)?;
    start(cluster).inspect_err(|_| print_logs())?;

    let status = run_command(cluster);
    // Killed first, so that nothing can be suspended again after the thaw.
    let _ = kill(Pid::from_raw(-1), Signal::SIGKILL);
    layout.thaw_all();
    status
}

fn start(cluster: &Cluster) -> Result<()> {
    machine::set_up(CONTROLLER)?;
    system::run("ip", &["link", "set", "lo", "up"])?;
    // Otherwise the bridge changes its address as hosts join, and earlier hosts lose it for 30 s.
    system::run(
        "ip",
        &["link", "add", BRIDGE, "address", "02:00:00:00:00:01", "up", "type", "bridge"],
    )?;
    give_addresses(CONTROLLER, BRIDGE)?;
    machine::start_munge()?;
    let optional = [(cluster.backup, BACKUP), (!cluster.without_shell_node, SHELL_NODE)];
    let optional = optional.into_iter().filter_map(|(is_wanted, host)| is_wanted.then_some(host));
    let others = Vec::from_iter(OTHER_HOSTS.into_iter().chain(optional));
    let is_server = |host: &Host| {
        *host == CONTROLLER || others.contains(host) && (host.is_node || *host == BACKUP)
    };
    let servers = Vec::from_iter(Host::all().filter(is_server));
    if machine::has_sguard() {
        logging::make_certificates(&servers)?;
    }
    logging::start_rsyslog(CONTROLLER)?;
    if cluster.accounting {
        accounting::start(!cluster.without_sguard)?;
    }
    machine::start_slurmctld(CONTROLLER)?;

    let start_host = |name| background(SELF, &["host", name]).spawn();
    let mut hosts: Vec<Child> =
        others.iter().map(|host| start_host(host.name)).collect::<Result<_, _>>()?;
    wait_until("all hosts are up", || {
        if let Some(status) = hosts.iter_mut().find_map(|host| host.try_wait().transpose()) {
            bail!("a host ended with {}", status?);
        }
        Ok(others.iter().all(|&host| pid_file(host).with_extension("up").exists()))
    })?;
    wait_until("all nodes have registered", || {
        // The policy can drain one at once, as a spare or for a check.
        let states = system::run("sinfo", &["--noheader", "--format=%t"])?;
        Ok(!states.is_empty() && states.lines().all(|state| ["idle", "drain"].contains(&state)))
    })?;
    if machine::has_sguard() {
        logging::enrol_keys(&servers)?;
        wait_until("the plugin knows the cluster", || {
            let snapshot = read_snapshot(&paths::snapshot(Path::new(STATE_DIR)))?;
            // The plugin looks for a new one ten times a second.
            let age = Timestamp::now().duration_since(snapshot.written_at);
            Ok(!snapshot.layout.nodes.is_empty() && age.as_millis() > 150)
        })?;
    }
    Ok(())
}

fn run_command(cluster: &Cluster) -> Result<u8> {
    if cluster.command.is_empty() {
        eprintln!("{}", include_str!("../welcome.txt"));
    }
    let words = command_or_shell(&cluster.command);
    match Command::new(&words[0]).args(&words[1..]).spawn() {
        Ok(child) => reap_until(Some(Pid::from_raw(child.id().try_into()?))),
        Err(error) => {
            eprintln!("sguard-sandbox: cannot run {}: {error}", words[0].display());
            Ok(127)
        }
    }
}

fn print_logs() {
    for log in fs::read_dir(LOG_DIR).into_iter().flatten().flatten() {
        let text = fs::read_to_string(log.path()).unwrap_or_default();
        let lines: Vec<&str> = text.lines().collect();
        for line in &lines[lines.len().saturating_sub(8)..] {
            eprintln!("{}: {line}", log.file_name().display());
        }
    }
}
