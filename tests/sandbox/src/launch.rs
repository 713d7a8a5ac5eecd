//! The process that the user starts. It stays outside the cluster, so that it can clean up after it.

use std::env;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Pid, geteuid};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::Cluster;
use crate::cgroup::{Layout, Tree};
use crate::release::OtherSlurm;
use crate::site::SLURM_CONF;
use crate::system::exit_status;

pub fn run(cluster: &Cluster) -> Result<u8> {
    ensure!(
        geteuid().is_root(),
        "it needs root, to make namespaces and run Slurm's daemons; use sudo"
    );
    ensure!(
        !Path::new("/.sandbox").exists(),
        "this is a sandbox already; start another from outside it"
    );
    OtherSlurm::named(cluster.slurm.as_deref())?.iter().try_for_each(OtherSlurm::prepare)?;

    let mut signals = Signals::new([SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT])?;
    let tree = Tree::create(Layout::of_machine()?)?;
    unshare(CloneFlags::CLONE_NEWPID)
        .context("cannot make a process namespace; in a container, it must be privileged")?;
    let mut controller = Command::new(env::current_exe()?);
    controller.args(["controller", &tree.name]).args(env::args_os().skip(1));
    let controller = controller.env_clear().envs(environment()).spawn()?;
    let controller = Pid::from_raw(controller.id().try_into()?);

    let mut interrupted = None;
    loop {
        if let Some(status) = exit_status(waitpid(controller, Some(WaitPidFlag::WNOHANG))?) {
            return Ok(interrupted.unwrap_or(status));
        }
        if let Some(signal) = signals.wait().find(|&signal| signal != SIGCHLD) {
            interrupted = Some(128 + u8::try_from(signal)?);
            kill(controller, Signal::SIGKILL)?;
            tree.thaw();
        }
    }
}

/// For everything in the cluster. No setting of the machine's own Slurm gets in.
fn environment() -> Vec<(&'static str, String)> {
    let prefix = sguard_slurm_config::PREFIX;
    let system = format!(
        "/usr/local/sbin:/usr/local/bin:{prefix}/sbin:{prefix}/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    );
    let mut variables = vec![
        ("PATH", env::var("PATH").map_or(system.clone(), |own| format!("{system}:{own}"))),
        ("SLURM_CONF", SLURM_CONF.into()),
        ("SGUARD_CANARY_USER", "clinician".into()),
        ("HOME", "/root".into()),
        ("LANG", "C.UTF-8".into()),
    ];
    variables.extend(env::var("TERM").map(|terminal| ("TERM", terminal)));
    variables
}
