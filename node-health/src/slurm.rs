//! The tasks that act on faults through Slurm.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::Ordering;
use std::time::Duration;

use sguard_daemon::task::repeat;
use sguard_daemon::{FailureLog, IDLE};
use sguard_health::review::Urgency;
use sguard_incident::quarantine;
use sguard_monitor::gpu_jobs::Tracker;
use sguard_monitor::{seconds, uptime};
use sguard_state::paths;

use crate::shared::Shared;

/// Drains and resumes the node, and follows its quarantine: at once for a fatal fault, and otherwise
/// as seldom as possible, to spare slurmctld.
pub fn review(shared: &Shared) {
    let (monitor, mut reviewed_at, mut jitter) = (&shared.monitor, None, random_fraction());
    // Since when there has been a fault that Slurm does not know of.
    let mut unreported_since = None;
    let mut failures = FailureLog::new("asking slurmctld about this node");
    // Without the usual delay, so that a fatal fault drains the node at once.
    let wakeup = shared.wakeups.slurm.clone().with_delay(Duration::ZERO);
    repeat(&wakeup.on(paths::QUARANTINE_MARK), || {
        shared.slurm_round_at.store(uptime(), Ordering::Relaxed);
        let config = monitor.config();
        let least = match reviewed_at {
            // The first review finds what an earlier boot left in the drain reason.
            None => Urgency::Passing,
            Some(_) if quarantine::is_on() => Urgency::Recheck,
            Some(_) => Urgency::Routine,
        };
        let urgency = monitor.state().health.urgency(&config.health).min(least);
        unreported_since = urgency.is_new().then(|| unreported_since.unwrap_or_else(uptime));
        let start = unreported_since.or(reviewed_at).unwrap_or_default();
        let due_at = start + urgency.delay(config.nodes, jitter, &config.health);
        let time_left = Duration::from_millis(due_at.saturating_sub(uptime()));
        if time_left.is_zero() {
            failures.check(monitor.review());
            (reviewed_at, unreported_since, jitter) = (Some(uptime()), None, random_fraction());
            shared.wakeups.gpu_jobs.wake();
        }
        monitor.announce_warnings();
        IDLE.min(time_left)
    });
}

/// From 0 to 1, so that the nodes do not all ask at the same moment.
fn random_fraction() -> f64 {
    RandomState::new().hash_one(()) as f64 / u64::MAX as f64
}

/// Tracks the jobs that have GPUs, and requeues those whose GPU has failed.
pub fn track_and_requeue_jobs(shared: &Shared) {
    let (monitor, mut tracker) = (&shared.monitor, Tracker::default());
    let mut failures = FailureLog::new("following jobs' GPUs");
    repeat(&shared.wakeups.gpu_jobs.clone().on(paths::JOB_RECORDS), || {
        failures.check(tracker.update(monitor));
        monitor.follow_up();
        let has_work_left = monitor.state().health.to_follow_up().next().is_some();
        let poll = seconds(monitor.config().health.poll_seconds);
        if has_work_left || failures.is_failing() { IDLE.min(poll) } else { IDLE }
    });
}
