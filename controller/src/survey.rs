//! Asks Slurm for what the plugin inside slurmctld cannot see: the nodes and partitions, the users'
//! default accounts, and the running jobs.

use std::collections::BTreeSet;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use sguard_daemon::task::repeat;
use sguard_daemon::{FailureLog, Wakeup};
use sguard_slurm::{QueueEntry, default_accounts, read_layout};
use sguard_types::ClassName;

use crate::running_jobs;
use crate::shared::Shared;

const PERIOD: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(250);
/// The queue is read less often: it is the largest answer, and the prolog marks new jobs itself.
const QUEUE_PERIOD: Duration = Duration::from_secs(30);
/// A file's time can lag the clock by a tick.
const CLOCK_SLACK: Duration = Duration::from_secs(1);

/// When the running jobs were last marked, and for which classes.
type Marked = (Instant, BTreeSet<ClassName>);

pub fn follow_slurm(shared: &Shared) {
    let (mut failures, mut marked) = (FailureLog::new("asking slurmctld"), None);
    repeat(&Wakeup::default(), || {
        // After any failure, such as a failover, this is `None`, so the marks are renewed at once.
        marked = failures.check(round(shared, marked.take()));
        if marked.is_some() { PERIOD } else { RETRY }
    });
}

fn round(shared: &Shared, last: Option<Marked>) -> Result<Marked> {
    let (accounts, layout) = (default_accounts()?, read_layout()?);
    shared.update_cluster(|it| (it.default_accounts, it.layout) = (Some(accounts), layout.into()));

    let policy = shared.common.policy();
    let inherited = policy.iter().flat_map(|it| &it.classes).filter(|(_, it)| it.is_inherited());
    let classes = BTreeSet::from_iter(inherited.map(|(name, _)| name.clone()));
    if let Some(last) = last.filter(|(at, old)| at.elapsed() < QUEUE_PERIOD && *old == classes) {
        return Ok(last);
    }
    let asked_at = SystemTime::now() - CLOCK_SLACK;
    let jobs = if classes.is_empty() { Vec::new() } else { QueueEntry::placed()? };
    running_jobs::reconcile(&jobs, &classes, asked_at, shared.slurm_uid)?;
    Ok((Instant::now(), classes))
}
