//! Follows the policy and slurm.conf. A broken edit leaves the last good settings in force.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io};

use sguard_daemon::bell::Bell;
use sguard_daemon::metrics::Endpoint;
use sguard_daemon::policy_watcher::Watcher;
use sguard_daemon::{Alarm, repeat};
use sguard_monitor::{Site, Watch, checks};
use sguard_slurm::Node;
use sguard_slurm_config::SlurmConf;
use sguard_state::paths;

use crate::metrics;
use crate::tenants::Tenants;

/// For an edit on a shared file system, which rings no bell.
const PERIOD: Duration = Duration::from_secs(2);
const SETTLING: Duration = Duration::from_millis(300);
/// For an edit of a file that slurm.conf includes.
const CONF_PERIOD: Duration = Duration::from_secs(600);

pub struct Settings {
    policy: Watcher,
    keeping: Alarm,
    /// When slurm.conf was read, and when it had been changed.
    conf: (Instant, Option<SystemTime>),
}

fn conf_changed_at() -> Option<SystemTime> {
    fs::metadata(SlurmConf::locate()).and_then(|file| file.modified()).ok()
}

impl Settings {
    pub fn read() -> Self {
        let mut settings = Self {
            policy: Watcher::new(paths::policy(), sguard_policy_file::last_good_on_node()),
            keeping: Alarm::new("keeping the last good policy"),
            conf: (Instant::now(), None),
        };
        settings.poll();
        settings
    }

    pub fn site(&mut self, node: &Node) -> Site {
        self.conf = (Instant::now(), conf_changed_at());
        Site::read(node, self.policy.shared())
    }

    /// Whether either has changed.
    fn poll(&mut self) -> bool {
        let is_new = self.policy.poll();
        sguard_daemon::audit_pump::follow(self.policy.policy());
        if let Some(text) = self.policy.text().filter(|_| is_new) {
            self.keeping.check(sguard_policy_file::keep_on_node(text));
        }
        is_new || self.conf.0.elapsed() > CONF_PERIOD || self.conf.1 != conf_changed_at()
    }

    pub fn follow(mut self, watch: Arc<Watch>, tenants: Arc<Tenants>) -> io::Result<()> {
        let is_valid = Arc::new(AtomicBool::new(self.policy.is_valid()));
        let (shown, is_shown_valid) = (Arc::clone(&watch), Arc::clone(&is_valid));
        let mut endpoint = Endpoint::new(move |page| {
            metrics::fill(page, &shown, &tenants, is_shown_valid.load(Ordering::Relaxed));
        });
        checks::forget_removed(&watch);
        repeat("policy", Bell::default().on(paths::policy()), move || {
            if self.poll() {
                watch.set_site(self.site(&watch.node));
                checks::forget_removed(&watch);
            }
            is_valid.store(self.policy.is_valid(), Ordering::Relaxed);
            let addresses = self.policy.policy().map(|policy| policy.metrics.clone());
            endpoint.listen_on(addresses.unwrap_or_default().node);
            if self.policy.is_unsettled() { SETTLING } else { PERIOD }
        })
    }
}
