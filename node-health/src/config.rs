//! Follows the policy and slurm.conf. After a broken edit, the last good policy stays in force.

use std::fs;
use std::time::{Duration, Instant, SystemTime};

use sguard_daemon::policy_watcher::PolicyWatcher;
use sguard_daemon::task::repeat;
use sguard_daemon::{FailureLog, Wakeup};
use sguard_monitor::NodeConfig;
use sguard_slurm::Node;
use sguard_slurm_config::SlurmConf;
use sguard_state::paths;

use crate::shared::Shared;

/// The files are also polled, because inotify misses an edit made on another host.
const PERIOD: Duration = Duration::from_secs(2);
/// The pause while an edit of the policy may still be in progress.
const SETTLING: Duration = Duration::from_millis(300);
/// slurm.conf is read this often even if unchanged, because a file that it includes can change.
const CONF_PERIOD: Duration = Duration::from_secs(600);

pub struct ConfigFiles {
    pub policy: PolicyWatcher,
    keeping: FailureLog,
    conf_read_at: Instant,
    conf_modified_at: Option<SystemTime>,
}

fn conf_modified_at() -> Option<SystemTime> {
    fs::metadata(SlurmConf::locate()).and_then(|file| file.modified()).ok()
}

impl ConfigFiles {
    pub fn read() -> Self {
        let mut files = Self {
            policy: PolicyWatcher::new(paths::policy(), sguard_policy_file::last_good_on_node()),
            keeping: FailureLog::new("keeping the last good policy"),
            conf_read_at: Instant::now(),
            conf_modified_at: None,
        };
        files.poll();
        files
    }

    pub fn node_config(&mut self, node: &Node) -> NodeConfig {
        (self.conf_read_at, self.conf_modified_at) = (Instant::now(), conf_modified_at());
        NodeConfig::read(node, self.policy.policy().cloned())
    }

    pub fn follow(mut self, shared: &Shared) {
        let monitor = &shared.monitor;
        monitor.forget_removed_checks();
        repeat(&Wakeup::default().on(paths::policy()), || {
            if self.poll() {
                monitor.set_config(self.node_config(&monitor.node));
                monitor.forget_removed_checks();
                shared.wakeups.posture.wake();
                shared.wakeups.start_faults.wake();
            }
            shared.common.publish_policy(&self.policy);
            if self.policy.is_unsettled() { SETTLING } else { PERIOD }
        });
    }

    /// Returns whether the policy or slurm.conf may have changed.
    fn poll(&mut self) -> bool {
        let is_new = self.policy.poll();
        if let Some(text) = self.policy.text().filter(|_| is_new) {
            self.keeping.check(sguard_policy_file::keep_on_node(text));
        }
        let is_conf_old = self.conf_read_at.elapsed() > CONF_PERIOD;
        is_new || is_conf_old || self.conf_modified_at != conf_modified_at()
    }
}
