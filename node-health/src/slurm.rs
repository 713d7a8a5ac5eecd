//! The tasks that act on faults through Slurm.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::Ordering;
use std::time::Duration;

use sguard_daemon::task::repeat;
use sguard_daemon::{FailureLog, IDLE};
use sguard_health::review::Urgency;
use sguard_incident::quarantine;
use sguard_monitor::gpu_jobs::Tracker;
use sguard_monitor::{Monitor, seconds, uptime};
use sguard_state::paths;

use crate::shared::Shared;

/// Spreads a request that all of a cluster's `nodes` may have to send at the same moment.
pub fn wait_for_turn(nodes: usize) {
    const DELAY_PER_NODE: Duration = Duration::from_millis(2);
    std::thread::sleep(DELAY_PER_NODE.mul_f64(nodes as f64 * jitter()));
}

/// A random number from 0 to 1.
fn jitter() -> f64 {
    RandomState::new().hash_one(()) as f64 / u64::MAX as f64
}

/// Drains and resumes the node, and follows its quarantine.
pub fn review(shared: &Shared) {
    let (monitor, mut schedule) = (&shared.monitor, Schedule::at_start());
    let mut failures = FailureLog::new("asking slurmctld about this node");
    // Without the usual delay, so that a fatal fault drains the node at once.
    let wakeup = shared.wakeups.slurm.clone().with_delay(Duration::ZERO);
    repeat(&wakeup.on(paths::QUARANTINE_MARK), || {
        shared.slurm_round_at.store(uptime(), Ordering::Relaxed);
        let time_left = schedule.time_left(monitor);
        if time_left.is_zero() {
            failures.check(monitor.review());
            schedule = Schedule::after_review();
            shared.wakeups.gpu_jobs.wake();
            shared.wakeups.start_faults.wake();
        }
        monitor.announce_warnings();
        IDLE.min(time_left)
    });
}

/// When the daemon reviews: at once for a fatal fault, and otherwise seldom, to spare slurmctld.
struct Schedule {
    /// `None` until the first review, which finds what an earlier boot left in the drain reason.
    reviewed_at: Option<u64>,
    /// Since when there has been a fault that Slurm does not know of.
    unreported_since: Option<u64>,
    /// So that the nodes do not all ask at the same moment.
    jitter: f64,
}

impl Schedule {
    fn at_start() -> Self {
        Self { reviewed_at: None, unreported_since: None, jitter: jitter() }
    }

    fn after_review() -> Self {
        Self { reviewed_at: Some(uptime()), ..Self::at_start() }
    }

    /// The time until the next review. Zero if one is due.
    fn time_left(&mut self, monitor: &Monitor) -> Duration {
        let config = monitor.config();
        let least = match self.reviewed_at {
            None => Urgency::Passing,
            Some(_) if quarantine::is_on() => Urgency::Recheck,
            Some(_) => Urgency::Routine,
        };
        let urgency = monitor.state().health.urgency(&config.health).min(least);
        self.unreported_since =
            urgency.is_new().then(|| self.unreported_since.unwrap_or_else(uptime));
        let start = self.unreported_since.or(self.reviewed_at).unwrap_or_default();
        let due_at = start + urgency.delay(config.nodes, self.jitter, &config.health);
        Duration::from_millis(due_at.saturating_sub(uptime()))
    }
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
