//! What `sguard health check`, `release` and `reopen` do on this node.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::geteuid;
use sguard_audit::Event;
use sguard_audit::event::NodeStep;
use sguard_health::NodeHealth;
use sguard_health::review::Urgency;
use sguard_incident::notice::Notice;
use sguard_slurm::Node;
use sguard_state::daemon::Daemon;
use sguard_state::gpu_release;
use sguard_sys::invoker;
use sguard_sys::thread::poll;

use crate::{Monitor, NodeConfig, Role, Wakers, health_file};

/// How long the daemon may take to close or open the GPUs.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("sguard-healthd is not running, and without it this needs root")]
    NeedsRoot,
    #[error("sguard-healthd is not running, and so has no GPU open")]
    NoDaemon,
    #[error("the driver does not answer; reboot the node")]
    DriverHangs,
}

/// The node's health at one moment.
pub struct Checked {
    pub health: NodeHealth,
    /// Otherwise the check has taken its own readings.
    pub is_from_daemon: bool,
    pub notes: Vec<String>,
}

/// With `may_drain`, and only if no daemon runs, the check also drains or resumes the node.
pub fn check(node: Node, may_drain: bool) -> Result<Checked, Error> {
    if let Some(file) = health_file::read().ok().flatten().filter(|it| it.is_watched()) {
        return Ok(Checked { health: file.health, is_from_daemon: true, notes: Vec::new() });
    }
    if !geteuid().is_root() {
        return Err(Error::NeedsRoot);
    }
    // A daemon that has only just started has stored nothing yet.
    let drains = !Daemon::Healthd.is_running()? && may_drain;
    let policy = sguard_policy_file::load_on_node().ok();
    let no_policy = "the defaults hold, as there is no valid policy; see `sguard policy check`";
    let mut notes = Vec::from_iter(policy.is_none().then(|| no_policy.to_owned()));
    let config = NodeConfig::read(&node, policy.map(Arc::new));
    let role = if drains { Role::DrainingCheck } else { Role::Check };
    let is_first = health_file::read().ok().flatten().is_none();
    let monitor = Arc::new(Monitor::new(node, config, role, Wakers::default()));
    notes.extend(monitor.sample_once());
    if drains {
        monitor.announce_warnings();
        // The first check after a boot reviews what an earlier boot left in the drain reason.
        let urgency = monitor.state().health.urgency(&monitor.config().health);
        if is_first || urgency != Urgency::Routine {
            notes.extend(monitor.review().err().map(|it| format!("Slurm was not told: {it}")));
        }
    }
    let health = monitor.state().health.clone();
    Ok(Checked { health, is_from_daemon: false, notes })
}

/// Has the daemon close the GPUs for `time`, because an open GPU cannot be reset. A time of zero
/// has it open them again. Returns the audit record's message once the daemon has done so.
pub fn release_gpus(node: &Node, time: Duration) -> Result<String, Error> {
    if !Daemon::Healthd.is_running()? {
        return Err(Error::NoDaemon);
    }
    let (step, state) = match time.as_secs() {
        _ if time.is_zero() => (NodeStep::Reopen, "watched again".into()),
        seconds => (NodeStep::Release, format!("released, and unwatched for {seconds} s")),
    };
    let mut notice =
        Notice::new(Event::Health, step, node.name(), format!("{node}'s GPUs are {state}"));
    notice.details.admin = Some(invoker::admin());
    notice.record()?;
    gpu_release::set(time)?;
    let has_followed = || {
        let is_done =
            |file: &health_file::HealthFile| file.health.are_gpus_released != time.is_zero();
        health_file::read().map(|file| file.filter(is_done)).transpose()
    };
    poll(RELEASE_TIMEOUT, has_followed).ok_or(Error::DriverHangs)??;
    Ok(notice.message)
}
