//! `sguard-controld`: keeps the plugin's snapshot of policy, groups, accounts and nodes fresh, and
//! the controller's audit chain, the grants, the fleet breaker, the spares and the trust in nodes. It may be stopped at any moment.

#![forbid(unsafe_code)]

mod attester;
mod auditor;
mod directory;
mod fleet;
mod grants;
mod lookup;
mod marks;
mod metrics;
mod privacy;
mod publisher;
mod returns;
mod spares;
mod survey;
mod trust;
mod unfit_nodes;

use std::convert::Infallible;
use std::path::Path;
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Parser;
use nix::unistd::User;
use sguard_access::grants::Ledger;
use sguard_daemon::Alarm;
use sguard_daemon::metrics::Endpoint;
use sguard_slurm_config::SlurmConf;
use sguard_state::daemon::Daemon;
use sguard_state::files;
use sguard_state::paths::{self, SPOOL_DIR};
use sguard_sys::thread::locked;

use crate::directory::Directory;
use crate::fleet::View;
use crate::publisher::Publisher;

const PERIOD: Duration = Duration::from_millis(200);
/// The state directory can be on a file server that is slow for a while.
const STUCK: Duration = Duration::from_secs(60);

/// Keeps sguard's policy and users' groups ready for the plugin in slurmctld. Run it beside slurmctld.
#[derive(Parser)]
#[command(version)]
struct Arguments {}

fn main() -> ExitCode {
    Arguments::parse();
    tracing_subscriber::fmt().with_target(false).with_writer(std::io::stderr).init();
    let Err(error) = run();
    eprintln!("sguard: {error:#}");
    ExitCode::FAILURE
}

fn run() -> Result<Infallible> {
    let conf = SlurmConf::here()?;
    files::check_conf(&conf).context("cannot trust slurm.conf")?;
    let _claim = Daemon::Controld.claim()?;
    let name = conf.slurm_user();
    let slurm_user =
        User::from_name(name)?.with_context(|| format!("SlurmUser {name} does not exist"))?;
    let slurm_uid = slurm_user.uid.as_raw();

    // The plugin and sguard-prolog-ctld write there, as SlurmUser.
    for dir in [SPOOL_DIR, paths::RUNNING_JOBS] {
        files::give_dir(Path::new(dir), slurm_uid)?;
    }
    sguard_daemon::audit_pump::start()?;
    sguard_daemon::audit_pump::start_for_siem()?;
    privacy::start(&conf)?;

    let directory = Arc::new(Directory::default());
    let mut publisher =
        Publisher::resume(&conf, Ledger::of(&conf)?, slurm_uid, Arc::clone(&directory));
    let mut publishing = Alarm::new("writing the snapshot");
    lookup::serve(Arc::clone(&directory), slurm_uid)?;
    publishing.check(publisher.publish_if_due());
    directory.keep_fresh()?;
    let surveys = survey::start(Arc::clone(&publisher.inherited), slurm_uid)?;
    let view = Arc::new(Mutex::new(View { policy: publisher.policy.shared(), ..View::default() }));
    fleet::start(Arc::clone(&view), conf.state_save_location().join("sguard"))?;
    grants::start(Arc::clone(&view), Ledger::of(&conf)?)?;
    trust::start(Arc::clone(&view), conf.clone(), slurm_uid)?;
    auditor::start(Arc::clone(&view))?;
    let shown = Arc::clone(&view);
    let mut endpoint = Endpoint::new(move |page| metrics::fill(page, &locked(&shown)));
    let last_round = Arc::new(Mutex::new(Instant::now()));
    let watched = Arc::clone(&last_round);
    sguard_daemon::feed_watchdog(move || locked(&watched).elapsed() < STUCK)?;
    sguard_daemon::say_ready();
    loop {
        surveys.try_iter().for_each(|survey| publisher.learn(survey));
        if let Some(postures) = locked(&view).trusted.news.take() {
            publisher.learn_postures(postures);
        }
        publishing.check(publisher.publish_if_due());
        let policy = publisher.policy.shared();
        sguard_daemon::audit_pump::follow(policy.as_deref());
        endpoint
            .listen_on(policy.as_ref().map(|it| it.metrics.clone()).unwrap_or_default().controller);
        let mut view = locked(&view);
        (view.policy, view.is_policy_valid) = (policy, publisher.policy.is_valid());
        view.layout = Arc::clone(&publisher.layout);
        drop(view);
        *locked(&last_round) = Instant::now();
        thread::sleep(PERIOD);
    }
}
