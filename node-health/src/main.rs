//! `sguard-healthd`: readings, then findings, then a drain. It also keeps the node's audit chain
//! and its last good policy, looks after the firewall, and cleans up after a crash.

#![forbid(unsafe_code)]

mod drainer;
mod findings;
mod kernel_log;
mod sampler;
mod sweeper;
mod warden;

use std::process::ExitCode;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use sguard_host::daemon::{Alarm, Daemon};
use sguard_host::{audit_pump, policy_file};
use sguard_slurm::{Node, SlurmConf};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, MissedTickBehavior, interval};

use crate::findings::History;

const POLICY_PERIOD: Duration = Duration::from_millis(500);

/// Drains this node when a GPU overheats, has an uncorrectable ECC error, reports a fatal Xid or stops answering.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// This node's name in slurm.conf [default: found from the host name]
    #[arg(long)]
    node: Option<String>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    if let Some(status) = sguard_gpu::worker::serve() {
        return status;
    }
    let arguments = Arguments::parse();
    let log = tracing_subscriber::fmt().with_target(false).with_writer(std::io::stderr);
    log.init();
    run(arguments).await.map_or_else(
        |error| {
            eprintln!("sguard: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

async fn run(arguments: Arguments) -> Result<()> {
    let node = match arguments.node {
        Some(name) => Node::named(&name),
        None => {
            Node::of_this_host()?.context("slurm.conf has no node on this host; give --node")?
        }
    };
    let _claim = Daemon::Healthd.claim()?;
    audit_pump::start()?;
    tracing::info!("watching node {node}");

    let mut policy =
        policy_file::Watcher::new(SlurmConf::policy_file(), policy_file::last_good_on_node());
    let mut keeping = Alarm::new("keeping the last good policy");
    let mut samples = sampler::start()?;
    warden::start()?;
    sweeper::start(node.clone())?;
    // Read first, as it says what the Xids that are in the log already call for.
    let mut refresh = |policy: &mut policy_file::Watcher| {
        if let (true, Some(text)) = (policy.poll(), policy.text()) {
            keeping.check(policy_file::keep_on_node(text));
        }
    };
    refresh(&mut policy);
    let health = |policy: &policy_file::Watcher| {
        policy.policy().map(|it| it.health.clone()).unwrap_or_default()
    };
    let shared = Arc::new(Mutex::new(health(&policy)));
    kernel_log::start(node.clone(), Arc::clone(&shared))?;
    let faults = drainer::start(node)?;
    let (mut history, mut last_sample) = (History::default(), Instant::now());
    let mut tick = interval(POLICY_PERIOD);
    tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);

    loop {
        let settings = health(&policy);
        shared.lock().unwrap_or_else(PoisonError::into_inner).clone_from(&settings);
        // A sample that is waiting comes before the tick, so our own delay never counts as a hang.
        tokio::select! {
            biased;
            _ = terminate.recv() => return Ok(()),
            _ = interrupt.recv() => return Ok(()),
            sample = samples.recv() => {
                last_sample = Instant::now();
                faults.send(history.judge(&sample.context("the sampler has stopped")?, &settings))?;
            }
            _ = tick.tick() => {
                if let Some(hang) = findings::hang(last_sample.elapsed(), &settings) {
                    faults.send(vec![hang])?;
                }
                refresh(&mut policy);
            }
        }
    }
}
