//! Counts the jobs for the metrics. That takes a list of all jobs, so it is done only if the queue
//! has changed and somebody reads the metrics.

use std::sync::atomic::Ordering;

use sguard_daemon::task::repeat;
use sguard_daemon::{FailureLog, IDLE};
use sguard_slurm::QueueEntry;

use crate::activity::LastRead;
use crate::shared::{JOB_ACTIVITY, POLLS_PER_QUEUE_READ, Shared};

pub fn count_jobs(shared: &Shared) {
    let (mut failures, mut last) = (FailureLog::new("counting jobs"), LastRead::default());
    // So that the first scrape has the counts.
    shared.is_queue_wanted.store(true, Ordering::Relaxed);
    repeat(&shared.surveyed.queue, || {
        let Some(totals) = shared.survey().map(|survey| survey.totals) else { return IDLE };
        let gap = totals.queue_gap(POLLS_PER_QUEUE_READ * shared.poll_period());
        if last.has_missed(JOB_ACTIVITY, &totals)
            && last.is_older_than(gap)
            && shared.is_queue_wanted.swap(false, Ordering::Relaxed)
            && let Some(counts) = failures.check(QueueEntry::count_by_class_and_state())
        {
            shared.queue.send_replace(counts);
            last = LastRead::after(&totals);
        }
        IDLE
    });
}
