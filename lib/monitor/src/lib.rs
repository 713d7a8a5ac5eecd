//! Takes a node's readings, keeps its faults, and drains or resumes the node in Slurm. The rules
//! that turn readings into faults are in `sguard-health`.
//!
//! `sguard-healthd` samples each source on a separate thread, so that a hung source stops no other.
//! `sguard health check` samples each source once.

#![forbid(unsafe_code)]

pub mod admin_health;
pub mod admin_quarantine;
mod checks;
pub mod gpu_jobs;
pub mod gpus;
pub mod health_file;
pub mod host;
mod job_start;
pub mod kernel_log;
mod quarantine;
mod requeue;
mod review;
mod sysfs;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use jiff::Timestamp;
use sguard_gpu::has_nvidia;
use sguard_health::{Code, Event, NodeHealth, Now, Reading, Source};
use sguard_incident::failure_log::FailureLog;
use sguard_incident::hook::Notifier;
use sguard_incident::notice::Notice;
use sguard_policy::{HealthSettings, Policy};
use sguard_slurm::Node;
use sguard_slurm_config::SlurmConf;
use sguard_sys::thread::locked;
use sguard_types::Run;
use sguard_types::drain::NodeState;

pub use sguard_sys::uptime;

use crate::gpu_jobs::GpuJob;
pub use crate::job_start::blocking_fault;

/// Bounds the memory for Xid counters. A node's GPUs have far fewer distinct codes.
const MOST_XID_COUNTERS: usize = 2000;

pub fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}

/// What the policy and slurm.conf say about this node's health.
#[derive(Debug, Default)]
pub struct NodeConfig {
    /// `None` if there is no valid policy. The default settings then apply.
    pub policy: Option<Arc<Policy>>,
    pub health: HealthSettings,
    /// `None` if slurm.conf gives the node no GPU, or its GPUs are not NVIDIA's.
    pub expected_gpus: Option<u64>,
    pub nodes: usize,
    /// slurm.conf has sguard decide on jobs. The daemon can run before and after that.
    pub is_enabled: bool,
    enforces_accounts: bool,
}

impl NodeConfig {
    pub fn read(node: &Node, policy: Option<Arc<Policy>>) -> Self {
        let conf = SlurmConf::here().unwrap_or_default();
        Self {
            health: policy.as_ref().map(|policy| policy.health.clone()).unwrap_or_default(),
            policy,
            expected_gpus: conf.gpus_of(node.name()).filter(|&count| count > 0 && has_nvidia()),
            nodes: conf.node_count(),
            is_enabled: conf.lists("JobSubmitPlugins", "sguard"),
            enforces_accounts: conf.enforces_accounts(),
        }
    }

    /// Whether Slurm or the policy vouches for the name. Any other account is free text from a user.
    pub fn knows_account(&self, account: &str) -> bool {
        let mut classes = self.policy.iter().flat_map(|policy| policy.classes.values());
        self.enforces_accounts || classes.any(|it| it.accounts.iter().any(|own| own == account))
    }
}

/// Which program runs the monitor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Daemon,
    /// `sguard health check --drain`, which stores the faults for the prolog and the next check.
    DrainingCheck,
    /// `sguard health check`, which changes nothing.
    Check,
}

/// The daemon's tasks that the monitor wakes.
pub enum Task {
    /// The node's faults may have changed.
    Review,
    /// Something suggests a GPU fault, so the next sample should not wait for its turn.
    SampleGpus,
}

/// Wakes one of the daemon's tasks. A command's does nothing.
type Wake = Box<dyn Fn(Task) + Send + Sync>;

/// One node's health, shared by everything that samples it or acts on it.
pub struct Monitor {
    pub node: Node,
    pub notifier: Notifier,
    role: Role,
    wake: Wake,
    config: Mutex<Arc<NodeConfig>>,
    state: Mutex<State>,
    /// Locked while the health file is written, so that an older copy never replaces a newer one.
    saving: Mutex<FailureLog>,
}

#[derive(Default)]
pub struct State {
    pub health: NodeHealth,
    /// The last sample. Empty while the driver gives none.
    pub gpus: Vec<Reading>,
    /// The uptime at which the last attempt to sample the GPUs ended.
    pub polled_at: u64,
    pub polls: u64,
    pub has_jobs: bool,
    /// The jobs that have GPUs, or had them a short while ago.
    pub gpu_jobs: BTreeMap<Run, GpuJob>,
    /// Counts of errors by PCI address, code and source (`log` or `nvml`).
    pub xids: BTreeMap<(String, Code, &'static str), u64>,
    /// By PCI address.
    pub last_xids: BTreeMap<String, u16>,
    /// How often the kernel overwrote log records before they were read.
    pub log_gaps: u64,
    pub is_log_readable: bool,
    /// The node's state in Slurm at the last review, until another task takes it.
    pub reviewed: Option<NodeState>,
}

impl Monitor {
    /// Continues from the health file, if there is one.
    pub fn new(node: Node, config: NodeConfig, role: Role, wake: Wake) -> Self {
        // A one-time check cannot wait out a grace period, so its grace counts from the boot.
        let began =
            Now { uptime: if role == Role::Daemon { uptime() } else { 0 }, ..Now::default() };
        let stored = health_file::read()
            .inspect_err(|error| tracing::error!("starting with no known faults: {error}"));
        let health = stored.ok().flatten().map_or_else(|| NodeHealth::new(began), |it| it.health);
        let state =
            State { health, polled_at: uptime(), is_log_readable: true, ..State::default() };
        Self {
            node,
            notifier: Notifier::default(),
            role,
            wake,
            config: Mutex::new(Arc::new(config)),
            state: Mutex::new(state),
            saving: Mutex::new(FailureLog::new("storing the node's faults")),
        }
    }

    pub fn config(&self) -> Arc<NodeConfig> {
        Arc::clone(&locked(&self.config))
    }

    pub fn set_config(&self, config: NodeConfig) {
        *locked(&self.config) = Arc::new(config);
        (self.wake)(Task::SampleGpus);
    }

    /// Do no I/O while you hold the guard: a scrape and every other task would wait for it.
    pub fn state(&self) -> MutexGuard<'_, State> {
        locked(&self.state)
    }

    fn now(&self) -> Now {
        let is_busy = self.state().has_jobs;
        Now { uptime: uptime(), unix: Timestamp::now().as_second(), is_busy }
    }

    /// Whether one of `sources` shows a fault that another sample in a second could confirm.
    pub fn is_in_doubt(&self, sources: &[Source]) -> bool {
        let (now, config) = (self.now(), self.config());
        self.state().health.is_in_doubt(sources, now, &config.health)
    }

    /// Changes the node's health, and stores it.
    fn update<T>(&self, change: impl FnOnce(&mut NodeHealth, Now, &HealthSettings) -> T) -> T {
        let (now, config) = (self.now(), self.config());
        let result = change(&mut self.state().health, now, &config.health);
        self.save();
        result
    }

    fn save(&self) {
        if self.role != Role::Check {
            locked(&self.saving).check(health_file::write(self));
        }
        (self.wake)(Task::Review);
    }

    pub fn announce(&self, notice: Notice) {
        self.notifier.announce(notice, self.config().policy.as_deref());
    }

    /// Counts an Xid error and raises its fault, if any. `sequence` is the number of its record in
    /// the kernel's log, or `None` if NVML reported the error.
    fn observe_event(&self, event: &Event, sequence: Option<u64>) {
        let (now, config, mut state) = (self.now(), self.config(), self.state());
        let key = (event.pci.clone(), event.code, sequence.map_or("nvml", |_| "log"));
        if state.xids.len() < MOST_XID_COUNTERS || state.xids.contains_key(&key) {
            *state.xids.entry(key).or_default() += 1;
            if let Code::Xid(code) = event.code {
                state.last_xids.insert(event.pci.clone(), code);
            }
        }
        state.health.cursor = sequence.or(state.health.cursor);
        let has_changed = state.health.observe_event(event, now, &config.health);
        drop(state);
        if has_changed {
            self.save();
            (self.wake)(Task::SampleGpus);
        }
    }
}
