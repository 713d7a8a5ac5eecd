//! Follows slurmctld's counters across restarts and resets, so that a task can tell whether a list
//! that it has read is out of date. A list of all nodes or jobs is megabytes on a large cluster.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use sguard_daemon::FailureLog;
use sguard_slurm::{Activity, Counters, boot_time, controller_in_charge};

/// While sdiag fails though slurmctld answers, everything counts as changed this often.
const BLIND_PERIOD: Duration = Duration::from_secs(30);
/// Counters that begin this soon after slurmctld's start were not reset by hand.
const START_SECONDS: i64 = 2;

/// What this daemon has seen slurmctld do. The counts never fall.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    counts: BTreeMap<Activity, u64>,
    /// How often a slurmctld has started or taken over. The first answer counts as one.
    pub starts: u64,
    /// How often the counters were reset, which loses what they counted since the last poll.
    pub resets: u64,
    pub queue_length: u64,
}

impl Totals {
    /// The least time between two lists of all jobs, for a task that would like one every `least`.
    pub fn queue_gap(&self, least: Duration) -> Duration {
        least.max(Duration::from_millis(10 * self.queue_length))
    }

    fn add(&mut self, count: impl Fn(Activity) -> u64) {
        Activity::ALL.into_iter().for_each(|it| *self.counts.entry(it).or_default() += count(it));
    }
}

/// When a task last read something from slurmctld.
#[derive(Default)]
pub struct LastRead(Option<(Instant, Totals)>);

impl LastRead {
    /// `before` must be from before the read, or a change during the read would be missed.
    pub fn after(before: &Totals) -> Self {
        Self(Some((Instant::now(), before.clone())))
    }

    pub fn age(&self) -> Duration {
        self.0.as_ref().map_or(Duration::MAX, |(at, _)| at.elapsed())
    }

    /// This and the other tests are true if there has been no read.
    pub fn is_older_than(&self, age: Duration) -> bool {
        self.age() >= age
    }

    pub fn has_missed(&self, activities: &[Activity], now: &Totals) -> bool {
        self.differs(|then| activities.iter().any(|it| then.counts.get(it) != now.counts.get(it)))
    }

    pub fn differs(&self, test: impl FnOnce(&Totals) -> bool) -> bool {
        self.0.as_ref().is_none_or(|(_, then)| test(then))
    }
}

/// Tells one run of slurmctld from another. Two controllers can start in the same second.
#[derive(Clone, Copy, PartialEq)]
struct Instance {
    booted_at: i64,
    /// Its place among the controllers in slurm.conf.
    controller: usize,
}

pub struct Follower {
    totals: Totals,
    has_backup: bool,
    last: Option<Counters>,
    instance: Option<Instance>,
    blind_round: LastRead,
    failures: FailureLog,
}

impl Follower {
    pub fn new(has_backup: bool) -> Self {
        let (totals, blind_round) = Default::default();
        let failures = FailureLog::new("reading slurmctld's counters");
        Self { totals, has_backup, last: None, instance: None, blind_round, failures }
    }

    /// Sends one small request, and more only after a restart or a reset. It fails if slurmctld
    /// does not answer.
    pub fn poll(&mut self) -> Result<&Totals> {
        match Counters::read() {
            Ok(counters) => {
                self.failures.check(Ok::<_, String>(()));
                self.follow(counters)?;
            }
            Err(error) => {
                let instance = self.ask_instance()?;
                if self.instance != Some(instance) {
                    self.count_start(instance);
                }
                self.failures.check(Err::<(), _>(error));
                if self.blind_round.is_older_than(BLIND_PERIOD) {
                    self.totals.add(|_| 1);
                    self.blind_round = LastRead::after(&self.totals);
                }
            }
        }
        Ok(&self.totals)
    }

    fn follow(&mut self, new: Counters) -> Result<()> {
        let old = self.last.clone();
        let are_cleared = old.as_ref().is_some_and(|old| new.are_cleared_since(old));
        // `since` is 0 for a moment after a start, and its change from 0 is no reset. But counters
        // from that moment are too low to show whether slurmctld has started once more.
        let were_unset = old.as_ref().is_some_and(|old| old.since == 0);
        let has_new_period = !were_unset && old.as_ref().is_none_or(|old| old.since != new.since);
        if are_cleared || has_new_period || were_unset {
            // This can be a start of slurmctld, midnight, or `sdiag --reset`.
            let instance = self.ask_instance()?;
            // Two starts within one second have the same boot time, but each clears the counters.
            let are_cleared_by_start =
                are_cleared && new.since <= instance.booted_at + START_SECONDS;
            if self.instance != Some(instance) || are_cleared_by_start {
                self.count_start(instance);
            }
            self.totals.resets += u64::from(are_cleared || has_new_period);
        }
        let old = old.filter(|_| !are_cleared).unwrap_or_default();
        // A count of jobs falls at midnight.
        self.totals.add(|it| new.count(it).checked_sub(old.count(it)).unwrap_or(new.count(it)));
        self.totals.queue_length = new.queue_length();
        self.last = Some(new);
        Ok(())
    }

    fn ask_instance(&self) -> Result<Instance> {
        let booted_at = boot_time()?.as_second();
        let controller = if self.has_backup { controller_in_charge()? } else { 0 };
        Ok(Instance { booted_at, controller })
    }

    fn count_start(&mut self, instance: Instance) {
        (self.instance, self.last) = (Some(instance), None);
        self.totals.starts += 1;
        // Anything may have changed during the outage.
        self.totals.add(|_| 1);
    }
}
