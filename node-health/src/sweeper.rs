//! Finishes what an epilog did not, and keeps a dirty node out of service. It has two threads of
//! its own, as both a wipe and the deletion of its remains can take minutes.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use std::{io, thread};

use sguard_host::daemon::Alarm;
use sguard_host::job_record::Stored;
use sguard_host::remains;
use sguard_host::status::Presence;
use sguard_slurm::{Node, Run};
use sguard_wipe::{By, dirt, dirty, finish};

use crate::drainer::log;

const PERIOD: Duration = Duration::from_millis(500);
/// The least time between two questions to Slurm about the same runs.
const RECHECK: Duration = Duration::from_secs(5);
/// A run is without a step for a moment after its prolog, and before its epilog.
const DESERTED: Duration = Duration::from_secs(2);

pub fn start(node: Node) -> io::Result<()> {
    let mut sweeper = Sweeper { node, ask_at: BTreeMap::new(), retry_at: Instant::now() };
    repeat("sweeping", move || sweeper.round())?;
    repeat("deleting wiped scratch", remains::delete_all)
}

fn repeat(
    name: &'static str,
    mut round: impl FnMut() -> io::Result<()> + Send + 'static,
) -> io::Result<()> {
    let forever = move || {
        let mut alarm = Alarm::new(name);
        loop {
            thread::sleep(alarm.check(round()).map_or(RECHECK, |()| PERIOD));
        }
    };
    thread::Builder::new().name(name.into()).spawn(forever).map(drop)
}

struct Sweeper {
    node: Node,
    /// For each run that has no step.
    ask_at: BTreeMap<Run, Instant>,
    retry_at: Instant,
}

impl Sweeper {
    fn round(&mut self) -> io::Result<()> {
        let survey = dirt::survey(&self.node.clone(), |others| self.is_time_to_ask(others))?;
        let idle = survey.over.into_iter().filter(|stored| !stored.is_being_cleaned());
        let (failed, untried): (Vec<_>, Vec<_>) =
            idle.partition(|stored| dirt::failure(stored.run).is_some());
        untried.into_iter().for_each(|stored| self.finish(stored));
        // A wipe that has failed is left to the admin, until they put the node back in service.
        if !failed.is_empty() && self.retry_at <= Instant::now() {
            let is_drained = self.node.is_drained().map_err(io::Error::other)?;
            for stored in failed {
                match dirt::failure(stored.run).filter(|_| is_drained) {
                    // The reason is missing if slurmctld was away.
                    Some(why) => {
                        let cause = dirty(stored.run.job, why);
                        self.node.drain(&cause.fault, &cause.detail).map_err(io::Error::other)?;
                    }
                    None => self.finish(stored),
                }
            }
            self.retry_at = Instant::now() + RECHECK;
        }
        survey.unanswered.map_or(Ok(()), |error| Err(io::Error::other(error)))
    }

    /// A node whose jobs all have a step sends slurmctld nothing.
    fn is_time_to_ask(&mut self, runs: &[Stored]) -> bool {
        let now = Instant::now();
        let deserted = runs.iter().map(|stored| stored.run).filter(|&run| !Presence::is_held(run));
        let when = |run| (run, self.ask_at.get(&run).copied().unwrap_or(now + DESERTED));
        self.ask_at = deserted.map(when).collect();
        let is_time = self.ask_at.values().any(|&at| at <= now);
        if is_time {
            self.ask_at.values_mut().for_each(|at| *at = now + RECHECK);
        }
        is_time
    }

    fn finish(&self, stored: Stored) {
        match finish(stored, By::Daemon) {
            Ok(Some(receipt)) => tracing::info!("job {}: {receipt}", stored.run.job),
            Ok(None) => {}
            Err(cause) => log(&cause.drain(&self.node, None)),
        }
    }
}
