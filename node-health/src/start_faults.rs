//! Looks for faults that would keep jobs from starting, and tells Slurm when they come and go.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use sguard_confine::stores::KnownStores;
use sguard_daemon::FailureLog;
use sguard_daemon::task::repeat;
use sguard_monitor::{NodeConfig, seconds, uptime};
use sguard_start_faults::{StartFaults, is_shown, probe, report};
use sguard_state::paths;
use sguard_sys::thread::locked;

use crate::shared::Shared;
use crate::slurm::wait_for_turn;

/// So that a policy with thousands of stores costs a node no more than a small one.
const PAUSE_PER_STORE: Duration = Duration::from_millis(20);
/// A file server can fail all nodes at once. This bounds their requests to slurmctld together.
const RECHECK_PER_NODE: Duration = Duration::from_millis(30);

struct Task<'s> {
    shared: &'s Shared,
    config: Arc<NodeConfig>,
    stores: KnownStores,
    /// What Slurm was last told.
    reported: StartFaults,
    /// Set while Slurm shows a fault, as an admin can resume the node or edit its Comment.
    recheck_at: Option<Instant>,
}

pub fn watch(shared: &Shared) {
    let (config, stores) = (shared.monitor.config(), KnownStores::read());
    let mut task =
        Task { shared, config, stores, reported: StartFaults::default(), recheck_at: None };
    let mut failures = FailureLog::new("looking for start faults");
    repeat(&shared.wakeups.start_faults.clone().on(paths::START_FAULTS), || {
        failures.check(task.round());
        let stores = task.config.policy.as_ref().map_or(0, |policy| policy.stores.len());
        seconds(task.config.health.poll_seconds).max(PAUSE_PER_STORE * stores as u32)
    });
}

impl Task<'_> {
    fn round(&mut self) -> Result<()> {
        let mut faults = self.probe()?;
        *locked(&self.shared.start_faults) = faults.all().cloned().collect();
        let is_news = faults.is_news_since(&self.reported);
        if !is_news && self.recheck_at.is_none_or(|at| Instant::now() < at) {
            return Ok(());
        }
        let (monitor, nodes) = (&self.shared.monitor, self.config.nodes as u32);
        wait_for_turn(self.config.nodes);
        // After a boot. Without the partitions, a broken store would seem to stop no job.
        if faults.partitions.is_empty() {
            let partitions = monitor.node.state()?.partitions;
            sguard_start_faults::update(|faults| faults.partitions = partitions)?;
            faults = self.probe()?;
        }
        let reported = report(&monitor.node, self.config.policy.as_deref())?;
        reported.notices.into_iter().for_each(|notice| monitor.announce(notice));
        self.recheck_at = reported.is_shown.then(|| Instant::now() + RECHECK_PER_NODE * nodes);
        self.reported = faults;
        Ok(())
    }

    fn probe(&mut self) -> Result<StartFaults> {
        let monitor = &self.shared.monitor;
        let before = std::mem::replace(&mut self.config, monitor.config());
        let is_reconfigured = !Arc::ptr_eq(&before, &self.config);
        // The health review asks about the node anyway, so a healthy node sends no request of its own.
        let reviewed = monitor.state().reviewed.take();
        if reviewed.as_ref().is_some_and(is_shown) {
            self.recheck_at = Some(Instant::now());
        }
        let stored = sguard_start_faults::update(|faults| {
            reviewed.into_iter().for_each(|state| faults.partitions = state.partitions);
            if is_reconfigured {
                faults.retry_now();
            }
        })?;

        let mut found = Vec::new();
        if self.config.is_enabled {
            let (policy, node) = (self.config.policy.as_deref(), monitor.node.name());
            let probed = probe::run(policy, node, &stored.partitions, &self.stores)?;
            if probed.stores != self.stores {
                probed.stores.save()?;
            }
            (found, self.stores) = (probed.faults, probed.stores);
        }
        Ok(sguard_start_faults::update(|faults| faults.set_probed(found, uptime()))?)
    }
}
