//! What `sguard health check`, `release` and `reopen` do on this node.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::geteuid;
use sguard_audit::Event;
use sguard_audit::event::NodeStep;
use sguard_health::review::Urgency;
use sguard_health::{NodeHealth, Source};
use sguard_incident::notice::Notice;
use sguard_policy::Check;
use sguard_policy_file::site_command::Runner;
use sguard_slurm::Node;
use sguard_state::daemon::Daemon;
use sguard_state::{gpu_release, job_record};
use sguard_sys::invoker;
use sguard_sys::thread::poll;

use crate::gpus::GpuProbe;
use crate::health_file::{self, HealthFile};
use crate::host::HostProbe;
use crate::kernel_log::KernelLog;
use crate::{Monitor, NodeConfig, Role, seconds};

/// How long sampling is repeated while a fault waits to be confirmed.
const LONGEST_WAIT: Duration = Duration::from_secs(8);
/// How long the daemon may take to close or open the GPUs.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Checked {
    pub health: NodeHealth,
    /// Otherwise the check has taken its own readings.
    pub is_from_daemon: bool,
    pub notes: Vec<String>,
}

/// With `may_drain`, and only if no daemon runs, the check also drains or resumes the node.
pub fn check(node: Node, may_drain: bool) -> Result<Checked> {
    if let Some(file) = health_file::read().ok().flatten().filter(|it| it.is_watched()) {
        return Ok(Checked { health: file.health, is_from_daemon: true, notes: Vec::new() });
    }
    ensure!(geteuid().is_root(), "sguard-healthd is not running, and without it this needs root");
    // A daemon that has only just started has stored nothing yet.
    let drains = !Daemon::Healthd.is_running()? && may_drain;
    let policy = sguard_policy_file::load_on_node().ok();
    let no_policy = "the defaults hold, as there is no valid policy; see `sguard policy check`";
    let mut notes = Vec::from_iter(policy.is_none().then(|| no_policy.to_owned()));
    let config = NodeConfig::read(&node, policy.map(Arc::new));
    let role = if drains { Role::DrainingCheck } else { Role::Check };
    let is_first = health_file::read().ok().flatten().is_none();
    let monitor = Arc::new(Monitor::new(node, config, role, Box::new(|_| {})));
    notes.extend(sample_once(&monitor));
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

/// Returns notes for the admin: what could not be read, and what failed checks printed.
fn sample_once(monitor: &Arc<Monitor>) -> Vec<String> {
    monitor.state().has_jobs = job_record::list().is_ok_and(|jobs| !jobs.is_empty());
    monitor.forget_removed_checks();
    let run = |name, check: &Check| {
        let (variables, limit) = (monitor.check_variables(), seconds(check.timeout_seconds));
        monitor.observe_check(name, check, Runner::default().run(&check.command, &variables, limit))
    };
    let config = monitor.config();
    thread::scope(|scope| {
        let checks = config.policy.iter().flat_map(|policy| &policy.checks);
        let running = Vec::from_iter(checks.map(|(name, check)| scope.spawn(|| run(name, check))));
        let (started, mut gpus, mut host) =
            (Instant::now(), GpuProbe::default(), HostProbe::default());
        loop {
            gpus.sample(monitor);
            host.sample(monitor);
            let all = [Source::Driver, Source::Gpus, Source::Host];
            if started.elapsed() > LONGEST_WAIT || !monitor.is_in_doubt(&all) {
                break;
            }
            thread::sleep(Duration::from_millis(500));
        }
        let log = KernelLog::open(monitor).and_then(|mut log| log.catch_up(monitor));
        let printed = running.into_iter().flat_map(|check| check.join()).flatten();
        printed.chain(log.err().map(|error| format!("Xid errors go unseen: {error}"))).collect()
    })
}

/// Has the daemon close the GPUs for `time`, because an open GPU cannot be reset. A time of zero
/// has it open them again. Returns the audit record's message once the daemon has done so.
pub fn release_gpus(node: &Node, time: Duration) -> Result<String> {
    ensure!(Daemon::Healthd.is_running()?, "sguard-healthd is not running, and so has no GPU open");
    let (step, state) = match time.as_secs() {
        _ if time.is_zero() => (NodeStep::Reopen, "watched again".into()),
        seconds => (NodeStep::Release, format!("released, and unwatched for {seconds} s")),
    };
    let mut notice =
        Notice::new(Event::Health, step, node.name(), format!("{node}'s GPUs are {state}"));
    notice.details.admin = Some(invoker::admin());
    notice.record_durably()?;
    gpu_release::set(time)?;
    let has_followed = |file: &HealthFile| file.health.are_gpus_released != time.is_zero();
    let look = || health_file::read().map(|file| file.filter(has_followed)).transpose();
    poll(RELEASE_TIMEOUT, look).context("the driver does not answer; reboot the node")??;
    Ok(notice.message)
}
