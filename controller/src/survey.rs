//! Asks Slurm for what the plugin inside slurmctld cannot see: the nodes and partitions, the users'
//! default accounts, and the running jobs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use sguard_daemon::task::repeat;
use sguard_daemon::{FailureLog, Wakeup};
use sguard_slurm::{QueueEntry, comment, default_accounts, read_layout};
use sguard_state::running::{Mark, SensitiveJob};
use sguard_state::{files, paths};
use sguard_sys::fs::{failed, if_present};
use sguard_types::ClassName;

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
    mark_running_jobs(&classes, shared.slurm_uid)?;
    Ok((Instant::now(), classes))
}

/// Marks each running job of `classes`, and removes the other marks. By them the plugin gives a
/// job that is submitted from inside another job the same class.
fn mark_running_jobs(classes: &BTreeSet<ClassName>, slurm_uid: u32) -> Result<()> {
    let (dir, asked_at) = (Path::new(paths::RUNNING_JOBS), SystemTime::now() - CLOCK_SLACK);
    let jobs = if classes.is_empty() { Vec::new() } else { QueueEntry::placed()? };
    files::check_dir(dir)?;
    let mut wanted = BTreeMap::new();
    for entry in jobs {
        let Some(class) = entry.class().filter(|class| classes.contains(class)) else { continue };
        let (study, account) = (entry.admin_comment.get(comment::STUDY), entry.account.clone());
        let job = SensitiveJob { class, id: Some(entry.id), study, account };
        wanted.extend(Mark::all(entry.uid, entry.id, &entry.nodes).map(|it| (it, job.clone())));
    }
    for entry in fs::read_dir(dir).map_err(failed("list", dir))? {
        let mark = Mark(entry?.path());
        let set_at = if_present(mark.0.symlink_metadata().and_then(|it| it.modified()))?;
        // The job of a newer mark may be too new for `jobs`.
        if set_at.is_some_and(|set_at| set_at >= asked_at) {
            wanted.remove(&mark);
        } else if !wanted.contains_key(&mark) {
            mark.clear()?;
        }
    }
    // The prolog's mark comes from the job's stamp and is more reliable, so it is not overwritten.
    let is_set = |mark: &Mark, job: &SensitiveJob| {
        mark.read().ok().flatten().is_some_and(|old| (&old.class, old.id) == (&job.class, job.id))
    };
    let mut changed = wanted.iter().filter(|(mark, job)| !is_set(mark, job));
    Ok(changed.try_for_each(|(mark, job)| mark.set(job, Some(slurm_uid)))?)
}
