//! What the tasks of both daemons publish for each other and for the metrics.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use sguard_policy::Policy;
use sguard_state::daemon::Daemon;
use tokio::sync::watch;

use crate::audit_metrics::AuditMetrics;
use crate::metrics::{self, Page};
use crate::policy_watcher::PolicyWatcher;
use crate::wakeup::Wakeup;

#[derive(Clone, Default)]
pub struct PolicyInForce {
    /// `None` until there has been a valid policy.
    pub policy: Option<Arc<Policy>>,
    /// False while the file is broken and the last good policy stands in.
    pub is_valid: bool,
}

pub struct Common {
    pub audit_metrics: AuditMetrics,
    pub(crate) is_controller: bool,
    policy: watch::Sender<PolicyInForce>,
    metrics_address: watch::Sender<Option<SocketAddr>>,
    pub(crate) audit_wakeup: Wakeup,
}

impl Common {
    pub fn new(daemon: Daemon) -> Self {
        Self {
            audit_metrics: AuditMetrics::default(),
            is_controller: matches!(daemon, Daemon::Controld),
            policy: watch::Sender::default(),
            metrics_address: watch::Sender::default(),
            audit_wakeup: Wakeup::default(),
        }
    }

    pub fn policy(&self) -> Option<Arc<Policy>> {
        self.policy.borrow().policy.clone()
    }

    pub fn subscribe_to_policy(&self) -> watch::Receiver<PolicyInForce> {
        self.policy.subscribe()
    }

    /// The task that serves the metrics, on the address that the policy gives.
    pub async fn serve_metrics(
        &'static self,
        write: impl Fn(&mut Page) -> fmt::Result + Send + Sync + 'static,
    ) {
        metrics::serve(self.metrics_address.subscribe(), move |page| {
            let help = "Whether the policy file is in force, and not the last good one.";
            page.gauge("sguard_policy_valid", help)?.flag(self.policy.borrow().is_valid)?;
            write(page)
        })
        .await;
    }

    /// Passes the watcher's policy on to the other tasks. They are woken only if it has changed.
    pub fn publish_policy(&self, watcher: &PolicyWatcher) {
        let new = PolicyInForce { policy: watcher.policy().cloned(), is_valid: watcher.is_valid() };
        let addresses = new.policy.as_ref().map(|it| it.metrics.clone()).unwrap_or_default();
        let address = if self.is_controller { addresses.controller } else { addresses.node };
        self.metrics_address.send_if_modified(|old| std::mem::replace(old, address) != address);
        let identity = |it: &PolicyInForce| (it.policy.as_ref().map(Arc::as_ptr), it.is_valid);
        if identity(&self.policy.borrow()) != identity(&new) {
            self.policy.send_replace(new);
            self.audit_wakeup.wake();
        }
    }
}
