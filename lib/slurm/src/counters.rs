//! slurmctld's counts of the requests that it has served, as `sdiag` shows them. They cost one
//! small request on a cluster of any size, and tell whether a long list needs to be read again.

use std::collections::BTreeMap;

use crate::{Error, command};

const JOBS_STARTED: &str = "Jobs started";

/// What a group of counters is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    /// A command has changed a node or a partition.
    NodeChanges,
    /// A slurmd has registered, as it does at its start and about twice an hour.
    Registrations,
    AccountChanges,
    Submissions,
    JobStarts,
    JobChanges,
    Requeues,
    JobEnds,
}

impl Activity {
    pub const ALL: [Self; 8] = [
        Self::NodeChanges,
        Self::Registrations,
        Self::AccountChanges,
        Self::Submissions,
        Self::JobStarts,
        Self::JobChanges,
        Self::Requeues,
        Self::JobEnds,
    ];

    /// The names of its counters in sdiag's output. Not every release has them all.
    fn counters(self) -> &'static [&'static str] {
        match self {
            Self::NodeChanges => &[
                "REQUEST_CREATE_NODE",
                "REQUEST_UPDATE_NODE",
                "REQUEST_DELETE_NODE",
                "REQUEST_REBOOT_NODES",
                "REQUEST_CREATE_PARTITION",
                "REQUEST_UPDATE_PARTITION",
                "REQUEST_DELETE_PARTITION",
                "REQUEST_RECONFIGURE",
            ],
            Self::Registrations => &["MESSAGE_NODE_REGISTRATION_STATUS"],
            Self::AccountChanges => &["ACCOUNTING_UPDATE_MSG", "ACCOUNTING_FIRST_REG"],
            Self::Submissions => &["Jobs submitted"],
            Self::JobStarts => &[JOBS_STARTED],
            Self::JobChanges => &["REQUEST_UPDATE_JOB", "REQUEST_SUSPEND"],
            Self::Requeues => &["REQUEST_JOB_REQUEUE"],
            Self::JobEnds => &[
                "MESSAGE_EPILOG_COMPLETE",
                "REQUEST_COMPLETE_BATCH_SCRIPT",
                "REQUEST_COMPLETE_JOB_ALLOCATION",
                "REQUEST_CANCEL_JOB_STEP",
                "REQUEST_KILL_JOB",
                "REQUEST_KILL_JOBS",
            ],
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// In seconds since 1970. A restart, `sdiag --reset` and midnight each move it. It is 0 for a
    /// moment after slurmctld's start.
    pub since: i64,
    /// The counts of jobs, which Slurm clears at midnight.
    jobs: BTreeMap<String, u64>,
    /// The counts of requests by type, which it does not.
    requests: BTreeMap<String, u64>,
}

impl Counters {
    pub fn read() -> Result<Self, Error> {
        let shown = command::stdout("bin/sdiag", &[])?;
        Self::parse(&shown).ok_or_else(|| command::unreadable("bin/sdiag"))
    }

    fn parse(shown: &str) -> Option<Self> {
        let (head, rest) = shown.split_once("statistics by message type\n")?;
        let since = head.lines().find(|line| line.starts_with("Data since"))?;
        let since = since.rsplit_once('(')?.1.strip_suffix(')')?.parse().ok()?;
        let of_jobs = |line: &str| {
            let (name, count) = line.split_once(':').filter(|_| line.starts_with("Jobs "))?;
            Some((name.to_owned(), count.trim().parse().ok()?))
        };
        let jobs = BTreeMap::from_iter(head.lines().filter_map(of_jobs));
        let of_request = |line: &str| {
            let count = line.split_once(" count:")?.1.split(' ').next()?.parse().ok()?;
            Some((line.split_once('(')?.0.trim().to_owned(), count))
        };
        let requests = rest.lines().take_while(|line| !line.is_empty()).map(of_request);
        let requests = requests.collect::<Option<_>>()?;
        jobs.contains_key(JOBS_STARTED).then_some(Self { since, jobs, requests })
    }

    pub fn count(&self, activity: Activity) -> u64 {
        let count = |name: &&str| self.jobs.get(*name).or(self.requests.get(*name));
        activity.counters().iter().filter_map(count).sum()
    }

    /// The jobs that are waiting or running. Slurm counts them every 30 seconds.
    pub fn queue_length(&self) -> u64 {
        ["Jobs pending", "Jobs running"].iter().filter_map(|name| self.jobs.get(*name)).sum()
    }

    /// Whether the requests have been counted from zero again since `earlier`.
    pub fn are_cleared_since(&self, earlier: &Self) -> bool {
        earlier.requests.iter().any(|(name, old)| self.requests.get(name).unwrap_or(&0) < old)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHOWN: &str = "Data since      Sat Jan 02 13:00:00 2027 (1798894800)

Jobs submitted: 7
Jobs started:   3
Jobs pending:   4
Jobs running:   1

Remote Procedure Call statistics by message type
\tREQUEST_UPDATE_NODE                     ( 3002) count:2      ave_time:90     total_time:180
\tREQUEST_RECONFIGURE                     ( 1003) count:1234567 ave_time:9      total_time:9

Remote Procedure Call statistics by user
\tREQUEST_UPDATE_NODE(    1000) count:50     ave_time:90     total_time:180

Pending RPC statistics
\tREQUEST_RECONFIGURE                     ( 1003) count:8
";

    #[test]
    fn only_the_served_requests_count() {
        let counters = Counters::parse(SHOWN).unwrap();
        assert_eq!((counters.since, counters.queue_length()), (1_798_894_800, 5));
        let counts = [Activity::NodeChanges, Activity::JobStarts, Activity::Requeues];
        assert_eq!(counts.map(|it| counters.count(it)), [1_234_569, 3, 0]);
    }

    #[test]
    fn an_unknown_form_is_no_answer() {
        for word in ["Data since", "Jobs started", "by message type", "count:2"] {
            assert_eq!(Counters::parse(&SHOWN.replace(word, "other")), None, "{word}");
        }
    }

    #[test]
    fn midnight_clears_no_request() {
        let after = |old, new| Counters::parse(&SHOWN.replace(old, new)).unwrap();
        let before = Counters::parse(SHOWN).unwrap();
        assert!(!after("started:   3", "started:   0").are_cleared_since(&before));
        assert!(after("count:2 ", "count:1 ").are_cleared_since(&before));
    }
}
