//! `sguard-sandbox`: a throwaway cluster of real munged, slurmctld and slurmd.
//!
//! The command that the user starts (`launch`) stays outside and cleans up. Its child
//! (`controller`) is process 1 of the cluster, and starts one `host` for each other machine.
//! When process 1 ends, the kernel ends everything else and frees every mount.

#![forbid(unsafe_code)]

mod accounting;
mod cgroup;
mod controller;
mod firmware;
mod host;
mod inside;
mod install;
mod launch;
mod logging;
mod machine;
mod release;
mod root;
mod site;
mod system;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

/// Starts a throwaway Slurm cluster with sguard on it, and runs COMMAND (or a shell) as root on
/// its controller. It needs root, and leaves nothing behind.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true, subcommand_value_name = "INSIDE")]
#[command(subcommand_help_heading = "Inside the sandbox")]
struct Arguments {
    #[command(flatten)]
    cluster: Cluster,
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(Args)]
struct Cluster {
    /// The Slurm release [default: the installed one]. Another is fetched when first used
    #[arg(long, value_name = "RELEASE", value_parser = ["22.05", "24.11", "testing"])]
    slurm: Option<String>,
    /// The policy to start with, in place of the example
    #[arg(long, value_name = "FILE", conflicts_with = "without_sguard")]
    policy: Option<PathBuf>,
    /// Start plain Slurm
    #[arg(long)]
    without_sguard: bool,
    /// Add slurmdbd and MariaDB, with accounts and QOS
    #[arg(long)]
    accounting: bool,
    /// Add a backup controller, on the host "backup"
    #[arg(long)]
    backup: bool,
    /// Leave out the node "shell1", which runs `sguard shell` and `sguard logs`
    #[arg(long)]
    without_shell_node: bool,
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

#[derive(Subcommand)]
enum Role {
    /// Run a command as root on a host
    On {
        /// controller, backup, login, open1, open2, secure1, secure2 or shell1
        host: String,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    /// Give a node's simulated GPU, kernel log or firmware a fault or a setting
    #[command(after_help = inside::fault_help())]
    Inject {
        node: String,
        fault: String,
        #[arg(long, value_name = "N", default_value_t = 0)]
        gpu: u32,
    },
    #[command(hide = true)]
    Controller {
        cgroup: String,
        #[command(flatten)]
        cluster: Cluster,
    },
    #[command(hide = true)]
    Host { name: String },
    #[command(hide = true)]
    HostInit { name: String },
}

/// The sandbox itself failed, as opposed to the command in it.
const FAILED: u8 = 125;

fn main() -> ExitCode {
    let Arguments { cluster, role } = Arguments::parse();
    // Else sguard would take whoever logged in to the machine for each of the site's people.
    let _ = std::fs::write("/proc/self/loginuid", u32::MAX.to_string());
    let status = match role {
        None => launch::run(&cluster),
        Some(Role::On { host, command }) => inside::on(&host, &command),
        Some(Role::Inject { node, fault, gpu }) => inside::inject(&node, &fault, gpu),
        Some(Role::Controller { cgroup, cluster }) => controller::run(&cgroup, &cluster),
        Some(Role::Host { name }) => host::enter(&name),
        Some(Role::HostInit { name }) => host::init(&name),
    };
    ExitCode::from(status.unwrap_or_else(|error| {
        eprintln!("sguard-sandbox: {error:#}");
        if error.is::<inside::Usage>() { 2 } else { FAILED }
    }))
}
