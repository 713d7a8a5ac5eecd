//! What the daemon's tasks share. Each task publishes its results in a watch channel, whose value
//! is never borrowed across I/O. So a scrape, which only reads them, waits for no task.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use sguard_access::grants::Grant;
use sguard_daemon::{Common, Wakeup};
use sguard_health::fleet::{Breaker, Fleet};
use sguard_incident::hook::Notifier;
use sguard_slurm_config::SlurmConf;
use sguard_state::daemon::Daemon;
use sguard_types::{ClassName, Layout, Postures, Requirement};
use tokio::sync::watch::Sender;

use crate::directory::Directory;

/// Generous, because StateSaveLocation can be on a file server that is slow for a while.
const SNAPSHOT_OVERDUE: Duration = Duration::from_secs(60);

pub struct Shared {
    pub common: Common,
    pub conf: SlurmConf,
    pub slurm_uid: u32,
    pub directory: Directory,
    pub notifier: Notifier,
    pub wakeups: Wakeups,
    /// Change it with [`Self::update_cluster`].
    pub cluster: Sender<ClusterFacts>,
    /// `None` while slurmctld does not answer.
    pub fleet: Sender<Option<(Fleet, Breaker)>>,
    /// The number of jobs, by class and state.
    pub queue: Sender<BTreeMap<(Option<ClassName>, String), u64>>,
    pub grants: Sender<Vec<Grant>>,
    /// The requirements that a node does not meet, by class and node.
    pub unfit: Sender<BTreeMap<(ClassName, String), Vec<Requirement>>>,
    pub central_log: Sender<CentralLog>,
    /// When each host's records last arrived in the central log.
    pub arrivals: Sender<BTreeMap<String, Option<SystemTime>>>,
    pub failing: Sender<Failing>,
    /// When the `snapshot` task last ended a round.
    pub snapshot_round_at: Sender<Instant>,
}

/// For each task that another task wakes.
#[derive(Default)]
pub struct Wakeups {
    pub snapshot: Wakeup,
    pub arrivals: Wakeup,
    pub hook: Wakeup,
}

/// What the snapshot says about the cluster.
#[derive(Clone, Default, PartialEq)]
pub struct ClusterFacts {
    pub layout: Arc<Layout>,
    /// By uid. `None` until slurmdbd has answered.
    pub default_accounts: Option<BTreeMap<u32, String>>,
    pub postures: Postures,
}

/// The result of the last verification of the central audit log.
#[derive(Default)]
pub struct CentralLog {
    /// The number of findings, by host.
    pub findings: BTreeMap<String, u64>,
    /// The hosts whose records should keep arriving.
    pub hosts: Vec<String>,
}

/// Whether the last round of each of these tasks failed.
#[derive(Clone, Copy, Default)]
pub struct Failing {
    pub grants: bool,
    pub trust: bool,
    pub verify_log: bool,
}

impl Shared {
    pub fn new(conf: SlurmConf, slurm_uid: u32) -> Self {
        let wakeups = Wakeups::default();
        Self {
            common: Common::new(Daemon::Controld),
            conf,
            slurm_uid,
            directory: Directory::new(wakeups.snapshot.clone()),
            notifier: Notifier::waking(wakeups.hook.waker()),
            wakeups,
            cluster: Sender::default(),
            fleet: Sender::default(),
            queue: Sender::default(),
            grants: Sender::default(),
            unfit: Sender::default(),
            central_log: Sender::default(),
            arrivals: Sender::default(),
            failing: Sender::default(),
            snapshot_round_at: Sender::new(Instant::now()),
        }
    }

    /// Has a new snapshot written, if `change` makes a difference.
    pub fn update_cluster(&self, change: impl FnOnce(&mut ClusterFacts)) {
        let has_changed = self.cluster.send_if_modified(|facts| {
            let before = facts.clone();
            change(facts);
            *facts != before
        });
        if has_changed {
            self.wakeups.snapshot.wake();
        }
    }

    /// For the watchdog.
    pub fn is_working(&self) -> bool {
        self.snapshot_round_at.borrow().elapsed() < SNAPSHOT_OVERDUE
    }
}
