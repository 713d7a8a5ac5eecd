//! What the daemon's tasks share. Each task publishes its results in a watch channel, whose value
//! is never borrowed across I/O. So a scrape, which only reads them, waits for no task.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant, SystemTime};

use sguard_access::grants::Grant;
use sguard_daemon::{Common, Wakeup};
use sguard_health::fleet::{Breaker, Fleet};
use sguard_incident::hook::Notifier;
use sguard_policy::HealthSettings;
use sguard_slurm::Activity;
use sguard_slurm_config::SlurmConf;
use sguard_types::{ClassName, FaultyNodes, Layout, Postures, Requirement};
use tokio::sync::watch::Sender;

use crate::activity::Totals;
use crate::directory::Directory;

/// Generous, because StateSaveLocation can be on a file server that is slow for a while.
const SNAPSHOT_OVERDUE: Duration = Duration::from_secs(60);
/// Even a short queue is not listed at every poll.
pub const POLLS_PER_QUEUE_READ: u32 = 6;

/// All that can change the queue.
pub const JOB_ACTIVITY: &[Activity] = &[
    Activity::Submissions,
    Activity::JobStarts,
    Activity::JobChanges,
    Activity::Requeues,
    Activity::JobEnds,
];

#[derive(Default)]
pub struct Shared {
    pub common: Common,
    pub conf: SlurmConf,
    pub slurm_uid: u32,
    pub directory: Directory,
    pub notifier: Notifier,
    pub log_verified: Wakeup,
    /// A slurmctld has started or taken over, or has answered this daemon for the first time.
    pub slurmctld_started: Wakeup,
    /// Change it with [`Self::update_cluster`].
    pub cluster: Sender<ClusterFacts>,
    /// Use [`Self::survey`] and [`Self::publish_survey`].
    pub survey: Sender<Option<Survey>>,
    pub surveyed: SurveyWakeups,
    /// `None` while slurmctld does not answer.
    pub fleet: Sender<Option<(Arc<Fleet>, Breaker)>>,
    /// The metrics have been scraped since `queue` was counted.
    pub is_queue_wanted: AtomicBool,
    pub queue: Sender<BTreeMap<(Option<ClassName>, String), u64>>,
    pub grants: Sender<Vec<Grant>>,
    /// The requirements that a node does not meet, by class and node.
    pub unfit: Sender<BTreeMap<(ClassName, String), Vec<Requirement>>>,
    pub central_log: Sender<CentralLog>,
    /// When each host's records last arrived in the central log.
    pub arrivals: Sender<BTreeMap<String, Option<SystemTime>>>,
    pub are_grants_failing: Sender<bool>,
    pub is_trust_failing: Sender<bool>,
    pub is_verify_failing: Sender<bool>,
    /// When the `snapshot` task last ended a round.
    pub snapshot_round_at: Sender<Option<Instant>>,
}

/// What the last poll of slurmctld found.
#[derive(Clone)]
pub struct Survey {
    pub totals: Totals,
    /// Each node's state, comment and partitions. It is the same `Arc` until the nodes are listed again.
    pub fleet: Arc<Fleet>,
}

/// Of the tasks that run after each poll.
pub struct SurveyWakeups {
    pub fleet: Wakeup,
    pub marks: Wakeup,
    pub queue: Wakeup,
    pub trust: Wakeup,
}

impl Default for SurveyWakeups {
    fn default() -> Self {
        let at_once = || Wakeup::default().with_delay(Duration::ZERO);
        Self { fleet: at_once(), marks: at_once(), queue: at_once(), trust: at_once() }
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct ClusterFacts {
    pub layout: Arc<Layout>,
    /// By uid. `None` until slurmdbd has answered.
    pub default_accounts: Option<BTreeMap<u32, String>>,
    pub postures: Postures,
    pub faulty_nodes: FaultyNodes,
}

/// The result of the last verification of the central audit log.
#[derive(Default)]
pub struct CentralLog {
    pub findings: BTreeMap<String, u64>,
    /// The hosts whose records should keep arriving.
    pub hosts: Vec<String>,
}

impl Shared {
    pub fn poll_period(&self) -> Duration {
        Duration::from_secs(self.health_settings().poll_seconds.min(5).into())
    }

    pub fn health_settings(&self) -> HealthSettings {
        self.common.policy().map(|policy| policy.health.clone()).unwrap_or_default()
    }

    /// `None` while slurmctld does not answer.
    pub fn survey(&self) -> Option<Survey> {
        self.survey.borrow().clone()
    }

    pub fn publish_survey(&self, survey: Option<Survey>) {
        self.survey.send_replace(survey);
        let SurveyWakeups { fleet, marks, queue, trust } = &self.surveyed;
        [fleet, marks, queue, trust].into_iter().for_each(Wakeup::wake);
    }

    /// Has a new snapshot written, if `change` makes a difference.
    pub fn update_cluster(&self, change: impl FnOnce(&mut ClusterFacts)) {
        let has_changed = self.cluster.send_if_modified(|facts| {
            let before = facts.clone();
            change(facts);
            *facts != before
        });
        if has_changed {
            self.directory.snapshot_due.wake();
        }
    }

    /// For the watchdog.
    pub fn is_working(&self) -> bool {
        self.snapshot_round_at.borrow().is_some_and(|at| at.elapsed() < SNAPSHOT_OVERDUE)
    }
}
