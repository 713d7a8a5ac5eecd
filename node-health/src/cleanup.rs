//! Finishes the wipes that an epilog did not, and keeps a node drained while a wipe fails. Wiping
//! and deleting the wiped files are separate tasks, because each can take minutes.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use sguard_daemon::task::repeat;
use sguard_daemon::{FailureLog, IDLE, Wakeup};
use sguard_incident::quarantine;
use sguard_slurm::Node;
use sguard_state::job_record::RecordFile;
use sguard_state::{paths, status};
use sguard_types::Run;
use sguard_types::drain::UNTIL_REPAIRED;
use sguard_wipe::{By, deletion, dirty, do_disks_work, finish, pending};

use crate::shared::Shared;

/// The pause while there are jobs. Polling is needed because the end of a step changes no file.
const PERIOD: Duration = Duration::from_secs(2);
/// The pause while anything is left to do.
const BUSY: Duration = Duration::from_millis(500);
/// The least time between two questions to Slurm about the same run.
const RECHECK: Duration = Duration::from_secs(5);
/// How long a run may have no step before Slurm is asked about it. Every run has none for a moment
/// after its prolog and before its epilog.
const GRACE: Duration = Duration::from_secs(2);

pub fn finish_wipes(shared: &Shared) {
    let mut cleaner =
        Cleaner { node: &shared.monitor.node, ask_at: BTreeMap::new(), retry_at: None };
    let mut failures = FailureLog::new("cleaning up after jobs");
    let wakeup = Wakeup::default().on(paths::JOB_RECORDS).on(paths::QUARANTINE_MARK);
    repeat(&wakeup, || failures.check(cleaner.round()).unwrap_or(RECHECK));
}

pub fn delete_wiped_scratch() {
    let mut failures = FailureLog::new("deleting wiped scratch");
    let wakeup = Wakeup::default().on(paths::PENDING_DELETIONS).on(paths::JOB_RECORDS);
    repeat(&wakeup, || match failures.check(deletion::delete_all()) {
        Some(()) if !deletion::are_waiting() => IDLE,
        Some(()) => PERIOD,
        None => RECHECK,
    });
}

struct Cleaner<'n> {
    node: &'n Node,
    /// When to ask Slurm about each run that has no step.
    ask_at: BTreeMap<Run, Instant>,
    /// `None` while no wipe has failed.
    retry_at: Option<Instant>,
}

impl Cleaner<'_> {
    /// Returns the pause until the next round.
    fn round(&mut self) -> Result<Duration> {
        if quarantine::is_on() {
            return Ok(IDLE);
        }
        let mut has_jobs = false;
        let survey = pending::find(self.node, |others| {
            has_jobs = !others.is_empty();
            self.due_to_ask(others)
        })?;
        let is_busy = !survey.runs.is_empty() || !self.ask_at.is_empty();
        let idle = survey.runs.into_iter().filter(|stored| !stored.is_being_cleaned());
        let (failed, untried): (Vec<_>, Vec<_>) = idle.partition(|&stored| {
            pending::failure(stored.run).is_some_and(|why| !is_repaired(stored, &why))
        });
        untried.into_iter().for_each(|stored| self.finish(stored));
        // Any other failed wipe is retried only once an admin has resumed the node.
        // The first look waits, because an epilog that has just failed has yet to drain the node.
        let first_retry = || self.retry_at.unwrap_or(Instant::now() + GRACE);
        self.retry_at = (!failed.is_empty()).then(first_retry);
        if self.retry_at.is_some_and(|at| at <= Instant::now()) {
            let is_drained = self.node.is_drained()?;
            for stored in failed {
                match pending::failure(stored.run).filter(|_| is_drained) {
                    // The drain reason lacks this wipe if slurmctld was down when it failed.
                    Some(why) => {
                        let cause = dirty(stored.run.job, why);
                        self.node.drain(&cause.fault, &cause.detail)?;
                    }
                    None => self.finish(stored),
                }
            }
            self.retry_at = Some(Instant::now() + RECHECK);
        }
        let usual_pause = if has_jobs { PERIOD } else { IDLE };
        let pause = if is_busy { BUSY } else { usual_pause };
        survey.slurm_error.map_or(Ok(pause), |error| Err(error.into()))
    }

    /// Leaves out each run that has a step, so that a busy node sends slurmctld no requests.
    fn due_to_ask(&mut self, runs: Vec<RecordFile>) -> Vec<RecordFile> {
        let (now, before) = (Instant::now(), std::mem::take(&mut self.ask_at));
        let mut due = Vec::new();
        for stored in runs.into_iter().filter(|stored| !status::has_steps(stored.run)) {
            let mut ask_at = before.get(&stored.run).copied().unwrap_or(now + GRACE);
            if ask_at <= now {
                due.push(stored);
                ask_at = now + RECHECK;
            }
            self.ask_at.insert(stored.run, ask_at);
        }
        due
    }

    fn finish(&self, stored: RecordFile) {
        match finish(stored, By::Daemon) {
            Ok(Some(receipt)) => {
                tracing::info!("job {}: {receipt}", stored.run.job);
                // The node may be drained for this wipe, until its disk is repaired.
                if let Err(error) =
                    sguard_start_faults::update(|it| it.add_wiped_job(stored.run.job))
                {
                    tracing::error!("cannot note the wipe, so the node may stay drained: {error}");
                }
            }
            Ok(None) => {}
            Err(cause) => match cause.drain(self.node).recorded {
                Some(Ok(message)) => tracing::warn!("{message}"),
                Some(Err(error)) => tracing::error!("cannot record a drain: {error}"),
                None => {}
            },
        }
    }
}

/// Whether the wipe has failed on a disk that could not be written, and now can.
fn is_repaired(stored: RecordFile, failure: &str) -> bool {
    let scratch = || stored.read().ok().flatten()?.scratch;
    failure.ends_with(UNTIL_REPAIRED) && do_disks_work(scratch().as_ref())
}
