//! `sguard-controld`: does the slow work that the plugin in slurmctld must not do, and writes the
//! results into a snapshot for the plugin. It also keeps the controller's audit chain, ends grants,
//! and looks after the nodes as a whole. It may be stopped at any moment.

#![forbid(unsafe_code)]

mod activity;
mod attestation;
mod central_log;
mod directory;
mod duplicate_launches;
mod fleet;
mod grants;
mod lookup;
mod lost_launches;
mod marks;
mod metrics;
mod privacy;
mod queue;
mod remote_note;
mod restarts;
mod shared;
mod snapshot;
mod spares;
mod survey;
mod trust;
mod unfit_nodes;

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use clap::Parser;
use sguard_access::grants::Ledger;
use sguard_audit_chain::local::own_chain;
use sguard_daemon::task::{on_runtime, on_thread};
use sguard_daemon::{Common, audit, feed_watchdog, site_command};
use sguard_slurm_config::SlurmConf;
use sguard_state::daemon::Daemon;
use sguard_state::{files, paths};
use sguard_sys::users;

use crate::shared::Shared;
use crate::snapshot::SnapshotWriter;

/// Keeps sguard's policy and users' groups ready for the plugin in slurmctld. Run it beside slurmctld.
#[derive(Parser)]
#[command(version)]
struct Arguments {}

fn main() {
    Arguments::parse();
    sguard_daemon::run(start)
}

/// Starts every task, and returns the locked pid file.
fn start() -> Result<File> {
    let conf = SlurmConf::here()?;
    files::check_conf(&conf).context("cannot trust slurm.conf")?;
    let pid_file = Daemon::Controld.claim()?;
    let name = conf.slurm_user();
    let slurm_uid =
        users::uid_of(name)?.with_context(|| format!("SlurmUser {name} does not exist"))?;
    // The plugin and sguard-prolog-ctld write to these, as SlurmUser.
    for dir in [paths::SPOOL_DIR, paths::MEMORY_SPOOL_DIR, paths::RUNNING_JOBS] {
        files::give_dir(Path::new(dir), slurm_uid)?;
    }
    let shared =
        Shared { common: Common::new(Daemon::Controld), conf, slurm_uid, ..Shared::default() };
    let shared: &Shared = Box::leak(Box::new(shared));
    let (chain, ledger) = (own_chain()?, Ledger::of(&shared.conf)?);
    let host: &str = sguard_sys::host_name()?.leak();

    on_thread("audit", move || audit::chain_and_forward(&shared.common, &chain))?;
    on_thread("remote-note", || remote_note::keep(shared, host))?;
    on_thread("siem", || audit::forward_to_siem(&shared.common))?;
    // For the plugin. The first snapshot is written before systemd lets slurmctld start.
    on_thread("privacy", privacy::prepare(&shared.conf))?;
    let mut snapshot = SnapshotWriter::resume(shared)?;
    on_runtime(lookup::listen(slurm_uid, &shared.directory)?);
    snapshot.write_if_due();
    on_thread("snapshot", || snapshot.keep_fresh())?;
    on_thread("groups", || shared.directory.keep_fresh())?;
    on_thread("survey", || survey::follow_slurm(shared))?;
    on_thread("marks", || marks::keep(shared))?;
    // For the cluster.
    on_thread("fleet", || fleet::follow_nodes(shared))?;
    on_runtime(site_command::run_hooks(&shared.notifier));
    on_thread("grants", move || grants::close_ended(shared, &ledger))?;
    on_thread("trust", || trust::keep_jobs_on_fit_nodes(shared, host))?;
    on_thread("restarts", || restarts::repair(shared, host))?;
    on_thread("verify-log", || central_log::verify_and_expire(shared))?;
    on_thread("silent-hosts", || central_log::follow_arrivals(shared))?;
    // For Prometheus and systemd.
    on_thread("queue", || queue::count_jobs(shared))?;
    on_runtime(shared.common.serve_metrics(|page| metrics::write(page, shared)));
    on_thread("watchdog", || feed_watchdog(|| shared.is_working()))?;
    Ok(pid_file)
}
