//! `sguard-healthd`: readings, then faults, then a drain and what follows it. It also keeps the
//! node's audit chain and its last good policy, looks after the firewall, and cleans up after a crash.

#![forbid(unsafe_code)]

mod actor;
mod identity;
mod metrics;
mod recorder;
mod requeue;
mod settings;
mod sources;
mod stranded;
mod sweeper;
mod tenants;
mod warden;

use std::convert::Infallible;
use std::process::ExitCode;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};
use clap::Parser;
use sguard_monitor::{Role, Watch, uptime};
use sguard_slurm::Node;
use sguard_state::daemon::Daemon;
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::settings::Settings;

/// Watches this node's GPUs and host, drains it for a fault, and returns it when the fault has passed.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// This node's name in slurm.conf [default: found from the host name]
    #[arg(long)]
    node: Option<String>,
}

fn main() -> ExitCode {
    if let Some(status) = sguard_gpu::worker::serve() {
        return status;
    }
    let arguments = Arguments::parse();
    tracing_subscriber::fmt().with_target(false).with_writer(std::io::stderr).init();
    let Err(error) = run(arguments);
    eprintln!("sguard: {error:#}");
    ExitCode::FAILURE
}

fn run(arguments: Arguments) -> Result<Infallible> {
    let node = match arguments.node {
        Some(name) => Node::named(&name),
        None => {
            Node::of_this_host()?.context("slurm.conf has no node on this host; give --node")?
        }
    };
    let _claim = Daemon::Healthd.claim()?;
    for signal in [SIGTERM, SIGINT] {
        signal_hook::flag::register_conditional_shutdown(signal, 0, Arc::new(true.into()))?;
    }
    tracing::info!("watching node {node}");

    // Read first, as it says what the Xids that are in the log already call for.
    let mut settings = Settings::read();
    sguard_daemon::audit_pump::start()?;
    let watch = Arc::new(Watch::new(node.clone(), settings.site(&node), Role::Daemon)?);
    let tenants = tenants::start(Arc::clone(&watch))?;
    sources::start(&watch, tenants.bell.clone())?;
    let acted_at = actor::start(Arc::clone(&watch), tenants.bell.clone())?;
    identity::start(Arc::clone(&watch))?;
    warden::start()?;
    recorder::start()?;
    stranded::start(node.clone())?;
    sweeper::start(node)?;
    settings.follow(Arc::clone(&watch), tenants)?;

    // A hung driver or an absent slurmctld only slows a thread down, and a restart would not help.
    sguard_daemon::feed_watchdog(move || {
        let health = &watch.site().health;
        let most = 1000 * u64::from(health.driver_timeout_seconds + health.poll_seconds + 30);
        uptime() < watch.state().polled_at + most && !acted_at.is_overdue()
    })?;
    sguard_daemon::say_ready();
    loop {
        thread::park();
    }
}
