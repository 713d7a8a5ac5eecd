//! What the tasks of both daemons publish for each other and for the metrics.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use sguard_policy::{AuditSettings, Policy};
use sguard_state::daemon::Daemon;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

use crate::audit_metrics::AuditMetrics;
use crate::metrics::{self, Page};
use crate::policy_watcher::PolicyWatcher;
use crate::task::blocking;
use crate::wakeup::Wakeup;

#[derive(Default)]
pub struct Common {
    pub audit_metrics: AuditMetrics,
    is_controller: bool,
    /// `None` until there has been a valid policy.
    policy: watch::Sender<Option<Arc<Policy>>>,
    /// False while the file is broken and the last good policy stands in.
    is_policy_valid: AtomicBool,
    was_disk_full: AtomicBool,
    metrics_address: watch::Sender<Option<SocketAddr>>,
    pub(crate) audit_wakeup: Wakeup,
    /// The number of audit records in memory, as last noted on this host's disk.
    pub(crate) at_risk_on_disk: AtomicU64,
}

impl Common {
    pub fn new(daemon: Daemon) -> Self {
        Self { is_controller: matches!(daemon, Daemon::Controld), ..Self::default() }
    }

    pub fn policy(&self) -> Option<Arc<Policy>> {
        self.policy.borrow().clone()
    }

    pub fn audit_settings(&self) -> AuditSettings {
        self.policy().map(|it| it.audit).unwrap_or_default()
    }

    pub fn subscribe_to_policy(&self) -> watch::Receiver<Option<Arc<Policy>>> {
        self.policy.subscribe()
    }

    /// The task that serves the metrics, on the address that the policy gives.
    pub fn serve_metrics(
        &'static self,
        write: impl Fn(&mut Page) -> fmt::Result + Send + Sync + 'static,
    ) -> impl Future<Output = ()> {
        metrics::serve(self.metrics_address.subscribe(), move |page| {
            page.gauge("sguard_audit_disk_full", "Whether a disk of the audit log is full.")?
                .flag(self.is_disk_full())?;
            if let Ok(lost) = sguard_audit::MemorySpool::of_host().lost() {
                page.counter(
                    "sguard_audit_lost_records_total",
                    "Audit records that this host has lost.",
                )?
                .value(lost)?;
            }
            if let Ok(at_risk) = sguard_audit::MemorySpool::of_host().at_risk() {
                let help = "Audit records that a reboot of this host would take.";
                page.gauge("sguard_audit_records_at_risk", help)?.value(at_risk)?;
            }
            let help = "Whether the policy file is in force, and not the last good one.";
            page.gauge("sguard_policy_valid", help)?
                .flag(self.is_policy_valid.load(Ordering::Relaxed))?;
            write(page)
        })
    }

    /// While a disk hangs, its last reading stands, and no further thread asks it.
    fn is_disk_full(&'static self) -> bool {
        static READING: Semaphore = Semaphore::const_new(1);
        if let Ok(permit) = READING.try_acquire() {
            let reading = blocking(move || {
                let is_full = sguard_audit::full_dir(self.is_controller).is_some();
                self.was_disk_full.store(is_full, Ordering::Relaxed);
                drop(permit);
            });
            let _ = Handle::current().block_on(timeout(Duration::from_secs(1), reading));
        }
        self.was_disk_full.load(Ordering::Relaxed)
    }

    /// Passes the watcher's policy on to the other tasks. They are woken only if it has changed.
    pub fn publish_policy(&self, watcher: &PolicyWatcher) {
        let policy = watcher.policy();
        let addresses = policy.map(|it| it.metrics.clone()).unwrap_or_default();
        let address = if self.is_controller { addresses.controller } else { addresses.node };
        self.metrics_address.send_if_modified(|old| std::mem::replace(old, address) != address);
        self.is_policy_valid.store(watcher.is_valid, Ordering::Relaxed);
        if self.policy().as_ref().map(Arc::as_ptr) != policy.map(Arc::as_ptr) {
            self.policy.send_replace(policy.cloned());
            self.audit_wakeup.wake();
        }
    }
}
