//! The login host, the backup controller and the compute nodes, each in namespaces of its own.

use std::path::PathBuf;
use std::process::{self, Command};

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::Pid;

use crate::cgroup::Layout;
use crate::install::SELF;
use crate::site::{BACKUP, Host};
use crate::system::{mount, reap_until, run, write_file};
use crate::{logging, machine};

pub const BRIDGE: &str = "cluster";

/// Holds the id that the host's process 1 has on the controller.
pub fn pid_file(host: Host) -> PathBuf {
    format!("/.sandbox/{}.pid", host.name).into()
}

fn find(name: &str) -> Result<Host> {
    anyhow::ensure!(std::path::Path::new("/.sandbox").exists(), "this step is the sandbox's own");
    Host::named(name).with_context(|| format!("there is no host {name}"))
}

pub fn give_addresses(host: Host, device: &str) -> Result<()> {
    run("ip", &["address", "add", &format!("{}/24", host.address()), "dev", device])?;
    // A machine may have IPv6 turned off.
    let _ =
        run("ip", &["address", "add", &format!("{}/64", host.address6()), "dev", device, "nodad"]);
    Ok(())
}

/// Makes the namespaces and the network, and starts the host's process 1 in them.
pub fn enter(name: &str) -> Result<u8> {
    let (host, layout) = (find(name)?, Layout::of_sandbox());
    layout.make_host(name)?;
    unshare(
        CloneFlags::CLONE_NEWNS
            | CloneFlags::CLONE_NEWNET
            | CloneFlags::CLONE_NEWUTS
            | CloneFlags::CLONE_NEWIPC
            | CloneFlags::CLONE_NEWCGROUP,
    )?;
    layout.join_host(name)?;

    // The cable is made on the controller, which is process 1, with its other end here.
    let own_pid = process::id().to_string();
    let cable = [
        "link", "add", name, "up", "master", BRIDGE, "type", "veth", "peer", "name", "eth0",
        "netns", &own_pid,
    ];
    run("nsenter", &[&["--target=1", "--net", "ip"], &cable[..]].concat())?;
    give_addresses(host, "eth0")?;
    run("ip", &["link", "set", "eth0", "up"])?;
    run("ip", &["link", "set", "lo", "up"])?;

    let pid_file = pid_file(host);
    unshare(CloneFlags::CLONE_NEWPID)?;
    let init = Command::new(SELF).args(["host-init", name]).spawn()?.id();
    write_file(pid_file, init.to_string(), 0o644)?;
    reap_until(Some(Pid::from_raw(init.try_into()?)))
}

/// The host's process 1.
pub fn init(name: &str) -> Result<u8> {
    let host = find(name)?;
    mount("proc", "proc", "/proc", "")?;
    machine::set_up(host)?;
    Layout::of_sandbox().mount_own()?;
    machine::start_munge()?;
    if host == BACKUP {
        logging::start_rsyslog(host)?;
        machine::start_slurmctld(host)?;
    }
    if host.is_node {
        run("slurmd", &[])?;
        logging::start_rsyslog(host)?;
        if machine::has_sguard() {
            machine::start_daemon("sguard-healthd", host)?;
        }
    }
    write_file(pid_file(host).with_extension("up"), "", 0o644)?;
    reap_until(None)
}
