//! `sguard-healthd`: watches a node's health, and drains the node for a fault. It also chains the
//! node's audit records, records what jobs do, and cleans up after a crash.

#![forbid(unsafe_code)]

mod cleanup;
mod config;
mod firewall;
mod metrics;
mod opened_files;
mod posture;
mod remote_note;
mod shared;
mod slurm;
mod sources;
mod start_faults;

use std::fs::File;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use sguard_audit_chain::local::own_chain;
use sguard_daemon::task::{on_runtime, on_thread};
use sguard_daemon::{audit, feed_watchdog, site_command};
use sguard_slurm::Node;
use sguard_state::daemon::Daemon;

use crate::config::ConfigFiles;
use crate::shared::Shared;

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
    sguard_daemon::run(|| start(arguments))
}

/// Starts every task, and returns the locked pid file.
fn start(arguments: Arguments) -> Result<File> {
    let node = match arguments.node {
        Some(name) => Some(Node::named(&name)),
        None => Node::of_this_host()?,
    };
    let node = node.context("slurm.conf has no node on this host; give --node")?;
    let pid_file = Daemon::Healthd.claim()?;
    tracing::info!("watching node {node}");

    // The policy comes first: it decides what to do about the Xids already in the kernel's log.
    let mut files = ConfigFiles::read();
    let config = files.node_config(&node);
    let shared: &Shared = Box::leak(Box::new(Shared::new(node, config)));
    shared.common.publish_policy(&files.policy);
    let (monitor, chain) = (&shared.monitor, own_chain()?);

    on_thread("audit", move || audit::chain_and_forward(&shared.common, &chain))?;
    on_thread("remote-note", || remote_note::keep(shared))?;
    on_thread("config", || files.follow(shared))?;
    // From readings to faults.
    on_thread("gpus", || sources::sample_gpus(shared))?;
    on_thread("host", || sources::sample_host(monitor))?;
    on_thread("kernel-log", || sources::follow_kernel_log(monitor))?;
    on_runtime(sources::run_checks(shared));
    // From faults to drains, requeues and the site's hook.
    on_thread("slurm", || slurm::review(shared))?;
    on_thread("gpu-jobs", || slurm::track_and_requeue_jobs(shared))?;
    on_thread("start-faults", || start_faults::watch(shared))?;
    on_runtime(site_command::run_hooks(&monitor.notifier));
    // Reports and records.
    on_thread("posture", || posture::report(shared))?;
    on_thread("firewall", || firewall::record_counts(&shared.common.audit_metrics))?;
    on_thread("opened-files", opened_files::record)?;
    // Recovery after a crash.
    on_thread("cleanup", || cleanup::finish_wipes(shared))?;
    on_thread("deletion", cleanup::delete_wiped_scratch)?;
    // For Prometheus and systemd.
    on_runtime(shared.common.serve_metrics(|page| metrics::write(page, shared)));
    on_thread("watchdog", || feed_watchdog(|| shared.is_working()))?;
    Ok(pid_file)
}
