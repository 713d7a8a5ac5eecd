//! The tasks that act on faults through Slurm.

use std::sync::atomic::Ordering;
use std::time::Duration;

use sguard_daemon::task::repeat;
use sguard_daemon::{FailureLog, IDLE};
use sguard_monitor::gpu_jobs::Tracker;
use sguard_monitor::review::Schedule;
use sguard_monitor::{requeue, seconds, uptime};
use sguard_state::paths;

use crate::shared::Shared;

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
        }
        monitor.announce_warnings();
        IDLE.min(time_left)
    });
}

/// Tracks the jobs that have GPUs, and requeues those whose GPU has failed.
pub fn track_and_requeue_jobs(shared: &Shared) {
    let (monitor, mut tracker) = (&shared.monitor, Tracker::default());
    let mut failures = FailureLog::new("following jobs' GPUs");
    repeat(&shared.wakeups.gpu_jobs.clone().on(paths::JOB_RECORDS), || {
        failures.check(tracker.update(monitor));
        requeue::follow_up(monitor);
        let has_work_left = monitor.state().health.to_follow_up().next().is_some();
        match has_work_left || failures.is_failing() {
            true => IDLE.min(seconds(monitor.config().health.poll_seconds)),
            false => IDLE,
        }
    });
}
