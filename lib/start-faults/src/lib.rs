//! A start fault is a fault of a node that keeps it from starting some or all jobs, such as a store
//! that does not answer or a full disk. It is never the job's fault, so no job is held for it.
//!
//! [`probe`] finds most of them before a job does, and the prolog adds those that a job meets.
//! [`report`] tells Slurm, so that the affected jobs go elsewhere until the fault has gone.

#![forbid(unsafe_code)]

pub mod admin;
mod file;
pub mod probe;
mod report;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sguard_types::drain::Reason;
use sguard_types::text::{listed, printable, quoted};
use sguard_types::{JobId, Scope};

pub use self::file::{read, update};
pub use self::report::{Reported, is_shown, report};

/// What metrics, records and commands show as the `signal` of a start fault.
pub const SIGNAL: &str = "start";

/// Only another job can show that a fault which a job has met is gone. The node tries one after a
/// pause that is as long as the fault has lasted, within these bounds. All times are milliseconds.
const SHORTEST_PAUSE: u64 = 30_000;
const LONGEST_PAUSE: u64 = 600_000;
/// How long a job is kept off a node that has sent it back. Slurm pauses it for two minutes.
const JOB_AVOIDS_FOR: u64 = 300_000;
/// Bounds the node's Comment.
const MOST_AVOIDING_JOBS: usize = 20;
/// A cause that stops the jobs of this many users at once is the node's, whatever it looks like.
const SEVERAL_USERS: usize = 3;
/// Every user can read the stored faults, so they hold only the remainder of a uid by this number.
/// Two users with the same remainder count as one.
const UID_DIVISOR: u32 = 16;
const MOST_WIPED_JOBS: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StartFault {
    /// Short and the same each time, such as `scratch`.
    pub name: String,
    /// Every user can read it in Slurm, so it must hold nothing of a job's.
    pub cause: String,
    /// Empty if it stops no job of this node, like a broken store that none of them uses.
    pub scopes: BTreeSet<Scope>,
    pub since: Timestamp,
}

impl StartFault {
    pub fn new(name: &str, cause: impl ToString, scopes: impl IntoIterator<Item = Scope>) -> Self {
        let (cause, scopes) = (cause.to_string(), scopes.into_iter().collect());
        Self { name: name.into(), cause, scopes, since: Timestamp::now() }
    }

    /// `cause` may begin with the store's name, which is then not repeated.
    pub fn of_store(
        store: &str,
        cause: impl ToString,
        scopes: impl IntoIterator<Item = Scope>,
    ) -> Self {
        let (cause, subject) = (cause.to_string(), format!("store {}", quoted(store)));
        let cause = cause.replacen(&format!("{subject}: "), "", 1).replacen(&subject, "it", 1);
        Self::new(&format!("store {}", printable(store, 64)), cause, scopes)
    }

    /// Such as `scratch: the disk is full`.
    pub fn entry(&self) -> String {
        Reason::entry(&self.name, &format!(": {}", self.cause))
    }

    /// The entry, and the jobs that the fault keeps off the node.
    pub fn message(&self) -> String {
        match self.scopes.is_empty() {
            true => format!("{}; that stops no job here", self.entry()),
            false => format!("{}; the node takes no {}", self.entry(), jobs_in(&self.scopes)),
        }
    }

    fn covers(&self, other: &Self) -> bool {
        self.scopes.contains(&Scope::All) || self.scopes.is_superset(&other.scopes)
    }
}

fn jobs_in(scopes: &BTreeSet<Scope>) -> String {
    match scopes.contains(&Scope::All) {
        true => Scope::All.jobs(),
        false => listed(scopes.iter().map(Scope::jobs)),
    }
}

/// All that a node remembers of its start faults. Its times are uptimes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StartFaults {
    probed: Vec<StartFault>,
    met: Vec<MetByJob>,
    avoiding_jobs: Vec<AvoidingJob>,
    /// The latest jobs that the daemon has wiped. Only this lifts the drain for a failed wipe, as a
    /// job's record is also missing while its disk is unmounted for the repair.
    pub wiped_jobs: Vec<JobId>,
    /// How many faults jobs have met. A prolog can report one that is gone before the daemon looks.
    met_count: u64,
    /// The node's partitions, as Slurm last gave them.
    pub partitions: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct MetByJob {
    fault: StartFault,
    first_at: u64,
    retry_at: u64,
    /// The pause is over. The entry stays for a while, so that a further failure gets a longer one.
    is_retrying: bool,
}

/// A job that this node has sent back for a cause that only the job seems to meet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct AvoidingJob {
    job: JobId,
    /// The remainder of its owner's uid, if the node has failed it.
    failed_user: Option<u32>,
    until: u64,
}

impl StartFaults {
    pub fn all(&self) -> impl Iterator<Item = &StartFault> + Clone {
        let met = self.met.iter().filter(|it| !it.is_retrying);
        self.probed.iter().chain(met.map(|it| &it.fault))
    }

    /// Every scope that Slurm is to keep off the node.
    pub fn scopes(&self) -> BTreeSet<Scope> {
        let jobs = self.avoiding_jobs.iter().map(|it| Scope::Job(it.job));
        self.all().flat_map(|fault| fault.scopes.clone()).chain(jobs).collect()
    }

    /// Whether Slurm may have to be told something, if it was last told of `reported`.
    pub fn is_news_since(&self, reported: &Self) -> bool {
        !self.all().eq(reported.all())
            || self.scopes() != reported.scopes()
            || self.wiped_jobs != reported.wiped_jobs
            || self.met_count != reported.met_count
    }

    /// Takes all that a probe has found, and ends the pauses that are over.
    pub fn set_probed(&mut self, mut found: Vec<StartFault>, now: u64) {
        let since = BTreeMap::from_iter(self.probed.iter().map(|it| (it.name.clone(), it.since)));
        found.iter_mut().for_each(|it| it.since = *since.get(&it.name).unwrap_or(&it.since));
        self.probed = found;
        // The probe can also tell when its fault has gone, which is quicker than the pause.
        let is_explained = |met: &MetByJob| self.probed.iter().any(|it| it.covers(&met.fault));
        self.met.retain(|met| !is_explained(met) && now < met.retry_at + LONGEST_PAUSE);
        self.met.iter_mut().for_each(|met| met.is_retrying |= now >= met.retry_at);
        self.avoiding_jobs.retain(|it| now < it.until);
    }

    /// Notes a fault that has stopped a job.
    pub fn add_met(&mut self, fault: StartFault, now: u64) {
        let earlier = self.met.iter().position(|it| it.fault.name == fault.name);
        let first_at = earlier.map_or(now, |at| self.met.remove(at).first_at);
        let retry_at = now + now.saturating_sub(first_at).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        self.met_count += 1;
        self.met.push(MetByJob { fault, first_at, retry_at, is_retrying: false });
    }

    /// After a change of the policy or of slurm.conf, which may be the repair.
    pub fn retry_now(&mut self) {
        self.met.clear();
    }

    pub fn add_avoiding_job(&mut self, job: JobId, failed_user: Option<u32>, now: u64) {
        let failed_user = failed_user.map(|uid| uid % UID_DIVISOR);
        self.avoiding_jobs.retain(|other| other.job != job);
        self.avoiding_jobs.insert(0, AvoidingJob { job, failed_user, until: now + JOB_AVOIDS_FOR });
        self.avoiding_jobs.truncate(MOST_AVOIDING_JOBS);
    }

    /// Whether the node has lately failed the jobs of several users, counting `user`.
    pub fn fails_several_users(&self, user: u32) -> bool {
        let others = self.avoiding_jobs.iter().filter_map(|it| it.failed_user);
        BTreeSet::from_iter(others.chain([user % UID_DIVISOR])).len() >= SEVERAL_USERS
    }

    pub fn add_wiped_job(&mut self, job: JobId) {
        self.wiped_jobs.insert(0, job);
        self.wiped_jobs.truncate(MOST_WIPED_JOBS);
    }
}

#[cfg(test)]
mod tests {
    use sguard_types::ClassName;

    use super::*;

    fn fault(name: &str, class: &str) -> StartFault {
        StartFault::new(name, "broken", [Scope::Class(ClassName::new(class).unwrap())])
    }

    fn names(faults: &StartFaults) -> Vec<&str> {
        faults.all().map(|it| it.name.as_str()).collect()
    }

    #[test]
    fn a_fault_that_only_jobs_meet_is_retried_ever_more_seldom() {
        let (mut faults, mut now, mut pauses) = (StartFaults::default(), 5000, Vec::new());
        for _ in 0..8 {
            faults.add_met(fault("class phi", "phi"), now);
            let met_at = now;
            while !names(&faults).is_empty() {
                now += 1000;
                faults.set_probed(Vec::new(), now);
            }
            pauses.push((now - met_at) / 1000);
        }
        assert_eq!(pauses, [30, 30, 60, 120, 240, 480, 600, 600]);
        faults.set_probed(Vec::new(), now + LONGEST_PAUSE);
        assert_eq!(faults.met, []);
    }

    #[test]
    fn a_fault_that_the_probe_explains_ends_with_the_probes_fault() {
        let mut faults = StartFaults::default();
        faults.add_met(fault("class phi", "phi"), 0);
        faults.add_met(fault("class cui", "cui"), 0);
        faults.set_probed(vec![fault("scratch", "phi")], 1);
        assert_eq!(names(&faults), ["scratch", "class cui"]);
        faults.set_probed(Vec::new(), 2);
        assert_eq!(names(&faults), ["class cui"]);
    }

    #[test]
    fn a_fault_that_came_and_went_unseen_is_news() {
        let mut faults = StartFaults::default();
        faults.add_met(fault("class phi", "phi"), 0);
        faults.retry_now();
        assert!(faults.is_news_since(&StartFaults::default()) && !faults.is_news_since(&faults));
    }

    #[test]
    fn one_user_cannot_make_a_fault_the_nodes() {
        let mut faults = StartFaults::default();
        (1..9).for_each(|id| faults.add_avoiding_job(id.to_string().parse().unwrap(), Some(7), 0));
        assert!(!faults.fails_several_users(8));
        faults.add_avoiding_job("9".parse().unwrap(), Some(8), 0);
        assert!(!faults.fails_several_users(8) && faults.fails_several_users(9));
    }

    #[test]
    fn only_the_latest_jobs_avoid_the_node_and_not_for_ever() {
        let mut faults = StartFaults::default();
        (1..100).for_each(|id| faults.add_avoiding_job(id.to_string().parse().unwrap(), None, 0));
        let latest = (80..100).map(|id| Scope::Job(id.to_string().parse().unwrap()));
        assert_eq!(faults.scopes(), latest.collect());
        faults.set_probed(Vec::new(), JOB_AVOIDS_FOR);
        assert!(faults.scopes().is_empty());
    }
}
