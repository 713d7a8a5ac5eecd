//! What the daemon's tasks share. No lock here is held across I/O, so a scrape waits for no task.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use sguard_daemon::{Common, Wakeup};
use sguard_monitor::{Monitor, NodeConfig, Role, Task, uptime};
use sguard_slurm::Node;
use sguard_start_faults::StartFault;
use sguard_state::daemon::Daemon;

/// Far more than Slurm's commands take to give up.
const SLURM_OVERDUE_MILLISECONDS: u64 = 900_000;

pub struct Shared {
    pub common: Common,
    pub monitor: Arc<Monitor>,
    pub wakeups: Wakeups,
    pub start_faults: Mutex<Vec<StartFault>>,
    /// How many of the node's parts differ from its baseline.
    pub inventory_changes: AtomicUsize,
    /// The uptime at which the `slurm` task last began a round.
    pub slurm_round_at: AtomicU64,
}

#[derive(Default)]
pub struct Wakeups {
    pub gpus: Wakeup,
    pub slurm: Wakeup,
    pub gpu_jobs: Wakeup,
    pub posture: Wakeup,
    pub start_faults: Wakeup,
}

impl Shared {
    pub fn new(node: Node, config: NodeConfig) -> Self {
        let wakeups = Wakeups::default();
        let (slurm, gpus) = (wakeups.slurm.clone(), wakeups.gpus.clone());
        let wake = Box::new(move |task| match task {
            Task::Review => slurm.wake(),
            Task::SampleGpus => gpus.wake(),
        });
        Self {
            common: Common::new(Daemon::Healthd),
            monitor: Arc::new(Monitor::new(node, config, Role::Daemon, wake)),
            wakeups,
            start_faults: Mutex::default(),
            inventory_changes: AtomicUsize::new(0),
            slurm_round_at: AtomicU64::new(uptime()),
        }
    }

    /// For the watchdog. The limits allow for a hung driver and an absent slurmctld, which only
    /// slow a task down, and which a restart would not cure.
    pub fn is_working(&self) -> bool {
        let health = &self.monitor.config().health;
        let longest_poll =
            1000 * u64::from(health.driver_timeout_seconds + health.poll_seconds + 30);
        uptime() < self.monitor.state().polled_at + longest_poll
            && uptime() <= self.slurm_round_at.load(Ordering::Relaxed) + SLURM_OVERDUE_MILLISECONDS
    }
}
