//! Finishes what an epilog did not, and keeps a dirty node out of service. It has two threads of
//! its own, as both a wipe and the deletion of its remains can take minutes.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use sguard_daemon::bell::Bell;
use sguard_daemon::{Alarm, IDLE, repeat};
use sguard_incident::quarantine;
use sguard_slurm::Node;
use sguard_state::job_record::RecordFile;
use sguard_state::paths;
use sguard_state::status::StepLock;
use sguard_types::Run;
use sguard_wipe::{By, deletion, dirty, finish, pending};

/// The pause while there are jobs. The end of a step rings no bell.
const PERIOD: Duration = Duration::from_secs(2);
/// The pause while anything is left to do.
const BUSY: Duration = Duration::from_millis(500);
/// The least time between two questions to Slurm about the same runs.
const RECHECK: Duration = Duration::from_secs(5);
/// A run is without a step for a moment after its prolog, and before its epilog.
const DESERTED: Duration = Duration::from_secs(2);

pub fn start(node: Node) -> io::Result<()> {
    let mut sweeper = Sweeper { node, ask_at: BTreeMap::new(), retry_at: None };
    let mut alarm = Alarm::new("sweeping");
    let bell = Bell::default().on(paths::JOB_RECORDS).on(paths::QUARANTINE_MARK);
    repeat("sweeper", bell, move || alarm.check(sweeper.round()).unwrap_or(RECHECK))?;
    let mut alarm = Alarm::new("deleting wiped scratch");
    let bell = Bell::default().on(paths::PENDING_DELETIONS).on(paths::JOB_RECORDS);
    repeat("remains", bell, move || match alarm.check(deletion::delete_all()) {
        Some(()) if !deletion::are_waiting() => IDLE,
        Some(()) => PERIOD,
        None => RECHECK,
    })
}

struct Sweeper {
    node: Node,
    /// For each run that has no step.
    ask_at: BTreeMap<Run, Instant>,
    /// `None` while no wipe has failed.
    retry_at: Option<Instant>,
}

impl Sweeper {
    /// Gives the pause until the next.
    fn round(&mut self) -> io::Result<Duration> {
        if quarantine::is_on() {
            return Ok(IDLE);
        }
        let mut has_jobs = false;
        let survey = pending::find(&self.node.clone(), |others| {
            has_jobs = !others.is_empty();
            self.is_time_to_ask(others)
        })?;
        let is_busy = !survey.runs.is_empty() || !self.ask_at.is_empty();
        let idle = survey.runs.into_iter().filter(|stored| !stored.is_being_cleaned());
        let (failed, untried): (Vec<_>, Vec<_>) =
            idle.partition(|stored| pending::failure(stored.run).is_some());
        untried.into_iter().for_each(|stored| self.finish(stored));
        // A wipe that has failed is left to the admin, until they put the node back in service.
        // The epilog that has just failed is still about to drain it.
        let first_retry = || self.retry_at.unwrap_or(Instant::now() + DESERTED);
        self.retry_at = (!failed.is_empty()).then(first_retry);
        if self.retry_at.is_some_and(|at| at <= Instant::now()) {
            let is_drained = self.node.is_drained().map_err(io::Error::other)?;
            for stored in failed {
                match pending::failure(stored.run).filter(|_| is_drained) {
                    // The reason is missing if slurmctld was away.
                    Some(why) => {
                        let cause = dirty(stored.run.job, why);
                        self.node.drain(&cause.fault, &cause.detail).map_err(io::Error::other)?;
                    }
                    None => self.finish(stored),
                }
            }
            self.retry_at = Some(Instant::now() + RECHECK);
        }
        let pause = match (is_busy, has_jobs) {
            (true, _) => BUSY,
            (_, true) => PERIOD,
            _ => IDLE,
        };
        survey.slurm_error.map_or(Ok(pause), |error| Err(io::Error::other(error)))
    }

    /// A node whose jobs all have a step sends slurmctld nothing.
    fn is_time_to_ask(&mut self, runs: &[RecordFile]) -> bool {
        let now = Instant::now();
        let deserted = runs.iter().map(|stored| stored.run).filter(|&run| !StepLock::is_held(run));
        let when = |run| (run, self.ask_at.get(&run).copied().unwrap_or(now + DESERTED));
        self.ask_at = deserted.map(when).collect();
        let is_time = self.ask_at.values().any(|&at| at <= now);
        if is_time {
            self.ask_at.values_mut().for_each(|at| *at = now + RECHECK);
        }
        is_time
    }

    fn finish(&self, stored: RecordFile) {
        match finish(stored, By::Daemon) {
            Ok(Some(receipt)) => tracing::info!("job {}: {receipt}", stored.run.job),
            Ok(None) => {}
            Err(cause) => match cause.drain(&self.node).recorded {
                Some(Ok(message)) => tracing::warn!("{message}"),
                Some(Err(error)) => tracing::error!("cannot record a drain: {error}"),
                None => {}
            },
        }
    }
}
