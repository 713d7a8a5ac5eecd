//! Takes a node's readings, keeps its faults, and tells Slurm. `sguard-health` makes the verdicts.
//!
//! The daemon gives each source a thread, so that one that hangs stops no other. `sguard health
//! check` looks at each in turn.

#![forbid(unsafe_code)]

pub mod checks;
pub mod gate;
pub mod gpus;
pub mod host;
pub mod kernel_log;
mod once;
pub mod quarantine;
mod site;
pub mod store;
mod sysfs;
mod tell;

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use jiff::Timestamp;
use nix::time::{ClockId, clock_gettime};
use sguard_daemon::Alarm;
use sguard_daemon::bell::Bell;
use sguard_health::{Code, Event, NodeHealth, Now, Reading};
use sguard_incident::notice::{Herald, Notice};
use sguard_policy::HealthSettings;
use sguard_slurm::Node;
use sguard_state::paths;
use sguard_sys::thread::locked;

pub use crate::site::{Site, has_nvidia};

/// Far more than the codes that a node's GPUs can have.
const MOST_COUNTERS: usize = 2000;

/// In milliseconds.
pub fn uptime() -> u64 {
    clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(0, |it| Duration::from(it).as_millis() as u64)
}

pub fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}

/// What is done with a node's faults.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Daemon,
    /// They are stored for the prolog and the next check.
    DrainingCheck,
    /// Nothing is changed.
    Check,
}

pub struct Watch {
    pub node: Node,
    role: Role,
    site: Mutex<Arc<Site>>,
    state: Mutex<State>,
    herald: Herald,
    /// Rings when the ledger may have changed.
    pub changed: Bell,
    /// Rings when the GPUs should be read at once.
    pub suspicion: Bell,
}

pub struct State {
    pub ledger: NodeHealth,
    /// The last sample; empty while the driver gives none.
    pub gpus: Vec<Reading>,
    /// The uptime at which the GPUs were last tried.
    pub polled_at: u64,
    pub polls: u64,
    /// The node has a job.
    pub is_busy: bool,
    /// By the address, the code, and where it was seen.
    pub xids: BTreeMap<(String, Code, &'static str), u64>,
    pub last_xids: BTreeMap<String, u16>,
    pub log_gaps: u64,
    pub is_log_readable: bool,
    saving: Alarm,
}

impl Watch {
    /// Carries on from the stored ledger.
    pub fn new(node: Node, site: Site, role: Role) -> io::Result<Self> {
        // A check has no time to wait, so its grace counts from the boot.
        let began =
            Now { uptime: if role == Role::Daemon { uptime() } else { 0 }, ..Now::default() };
        let stored = store::read().inspect_err(|error| tracing::error!("starting afresh: {error}"));
        let state = State {
            ledger: stored.ok().flatten().map_or_else(|| NodeHealth::new(began), |it| it.ledger),
            gpus: Vec::new(),
            polled_at: uptime(),
            polls: 0,
            is_busy: false,
            xids: BTreeMap::new(),
            last_xids: BTreeMap::new(),
            log_gaps: 0,
            is_log_readable: true,
            saving: Alarm::new("storing the node's faults"),
        };
        Ok(Self {
            node,
            role,
            site: Mutex::new(Arc::new(site)),
            state: Mutex::new(state),
            herald: Herald::start()?,
            changed: Bell::default(),
            suspicion: Bell::default().on(paths::GPUS_RELEASED),
        })
    }

    pub fn site(&self) -> Arc<Site> {
        Arc::clone(&locked(&self.site))
    }

    pub fn set_site(&self, site: Site) {
        *locked(&self.site) = Arc::new(site);
        self.suspicion.ring();
    }

    /// Nothing slow may be done while it is held.
    pub fn state(&self) -> MutexGuard<'_, State> {
        locked(&self.state)
    }

    pub fn now(&self) -> Now {
        let is_busy = self.state().is_busy;
        Now { uptime: uptime(), unix: Timestamp::now().as_second(), is_busy }
    }

    /// Makes a change to the ledger, and stores it.
    pub fn update<T>(&self, change: impl FnOnce(&mut NodeHealth, Now, &HealthSettings) -> T) -> T {
        let (now, site) = (self.now(), self.site());
        let result = change(&mut self.state().ledger, now, &site.health);
        self.publish();
        result
    }

    fn publish(&self) {
        if self.role != Role::Check {
            let state = &mut *self.state();
            state.saving.check(store::write(&state.ledger, self.role == Role::Daemon));
        }
        self.changed.ring();
    }

    pub fn announce(&self, notice: Notice) {
        self.herald.announce(notice, self.site().policy.as_deref());
    }

    /// `sequence` is its place in the kernel's log, if it is from there.
    fn take_event(&self, event: &Event, sequence: Option<u64>) {
        let (now, site, mut state) = (self.now(), self.site(), self.state());
        let key = (event.pci.clone(), event.code, sequence.map_or("nvml", |_| "log"));
        if state.xids.len() < MOST_COUNTERS || state.xids.contains_key(&key) {
            *state.xids.entry(key).or_default() += 1;
            if let Code::Xid(code) = event.code {
                state.last_xids.insert(event.pci.clone(), code);
            }
        }
        state.ledger.cursor = sequence.or(state.ledger.cursor);
        let is_news = state.ledger.observe_event(event, now, &site.health);
        drop(state);
        if is_news {
            self.publish();
            self.suspicion.ring();
        }
    }
}
