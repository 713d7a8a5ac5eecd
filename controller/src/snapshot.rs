//! Writes the plugin's snapshot whenever a fact in it changes, and often enough besides to show the
//! plugin that the daemon is alive.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sguard_access::grants::{self, Change, Ledger};
use sguard_daemon::FailureLog;
use sguard_daemon::policy_watcher::PolicyWatcher;
use sguard_daemon::task::repeat;
use sguard_policy::{Policy, Snapshot};
use sguard_policy_file::snapshot::read_snapshot;
use sguard_state::files::{Replace, give_dir};
use sguard_state::{format, paths};
use sguard_types::Permit;
use tokio::sync::watch;

use crate::shared::{ClusterFacts, Shared};

/// The longest time between two snapshots.
const HEARTBEAT: Duration = Duration::from_secs(30);
/// The poll for what wakes no task: a full disk, and an edit made on another host.
const PERIOD: Duration = Duration::from_millis(500);
/// The pause while an edit of the policy may still be in progress.
const SETTLING: Duration = Duration::from_millis(200);
/// Short, because jobs are decided on the old facts until the next snapshot is written.
const DELAY: Duration = Duration::from_millis(100);

pub struct SnapshotWriter {
    shared: &'static Shared,
    file: PathBuf,
    policy: PolicyWatcher,
    cluster: watch::Receiver<ClusterFacts>,
    is_log_full: bool,
    ledger: Ledger,
    /// The last change of the ledger that `permits` has.
    ledger_change: Option<Change>,
    permits: BTreeMap<u32, Vec<Permit>>,
    label_key: String,
    /// `None` if the snapshot is outdated.
    written_at: Option<Instant>,
    failures: FailureLog,
}

impl SnapshotWriter {
    /// Continues from the last snapshot, so that a restart forgets nothing.
    pub fn resume(shared: &'static Shared) -> anyhow::Result<Self> {
        let (conf, ledger) = (&shared.conf, Ledger::of(&shared.conf)?);
        let file = paths::snapshot(conf.state_save_location());
        let last = read_snapshot(&file);
        let label_key = match &last {
            Ok(last) if !last.label_key.is_empty() => last.label_key.clone(),
            _ => format!("{:032x}", u128::from_ne_bytes(sguard_sys::random()?)),
        };
        let last = last.map(|last| {
            (
                last.policy,
                last.users,
                last.layout,
                last.default_accounts,
                last.postures,
                last.faulty_nodes,
            )
        });
        let (text, users, layout, accounts, postures, faulty_nodes) = last.unwrap_or_default();
        let default_accounts = if conf.has_accounting() { accounts } else { Some(BTreeMap::new()) };
        let facts =
            ClusterFacts { layout: layout.into(), default_accounts, postures, faulty_nodes };
        shared.cluster.send_replace(facts);
        let policy = PolicyWatcher::new(paths::policy(), text);
        shared.directory.restore(groups_of(policy.policy()), users);
        Ok(Self {
            shared,
            file,
            policy,
            cluster: shared.cluster.subscribe(),
            is_log_full: false,
            ledger,
            ledger_change: None,
            permits: BTreeMap::new(),
            label_key,
            written_at: None,
            failures: FailureLog::new("writing the snapshot"),
        })
    }

    pub fn keep_fresh(mut self) {
        let wakeup = self.shared.directory.snapshot_due.clone().with_delay(DELAY);
        repeat(&wakeup.on(paths::policy()).on(paths::grants(&self.shared.conf)), || {
            self.write_if_due();
            if self.policy.is_unsettled() { SETTLING } else { PERIOD }
        });
    }

    pub fn write_if_due(&mut self) {
        let result = self.try_write_if_due();
        self.failures.check(result);
        self.shared.common.publish_policy(&self.policy);
        self.shared.snapshot_round_at.send_replace(Some(Instant::now()));
    }

    fn try_write_if_due(&mut self) -> io::Result<()> {
        let is_log_full = sguard_audit::full_dir(true).is_some();
        let has_cluster_changed = self.cluster.borrow_and_update().has_changed();
        // All five must be evaluated, so `||` will not do: each also takes in the change that it finds.
        let changes = [
            std::mem::replace(&mut self.is_log_full, is_log_full) != is_log_full,
            has_cluster_changed,
            self.policy.poll(),
            self.poll_grants(),
            self.shared.directory.take_news(),
        ];
        let policy = self.policy.policy();
        let settings = policy.map(|policy| policy.controller.clone()).unwrap_or_default();
        let max_age = Duration::from_secs(settings.snapshot_max_age_seconds.into());
        let heartbeat = HEARTBEAT.min(max_age / 3);
        self.written_at.take_if(|at| changes.contains(&true) || at.elapsed() >= heartbeat);
        if self.written_at.is_none() {
            self.shared.directory.follow(groups_of(policy), max_age);
            self.write()?;
            self.written_at = Some(Instant::now());
        }
        Ok(())
    }

    /// Returns whether the permits have changed. A ledger that cannot be read grants nothing.
    fn poll_grants(&mut self) -> bool {
        let change = self.ledger.last_change();
        if change.is_some() && change == self.ledger_change {
            return false;
        }
        let read = self.ledger.read();
        self.ledger_change = change.filter(|_| read.is_ok());
        let permits = grants::permits(&read.unwrap_or_default());
        std::mem::replace(&mut self.permits, permits) != self.permits
    }

    fn write(&self) -> io::Result<()> {
        let ClusterFacts { layout, default_accounts, postures, faulty_nodes } =
            self.cluster.borrow().clone();
        let now = sguard_sys::now();
        let snapshot = Snapshot {
            written_at: now.time,
            written_at_uptime: now.uptime,
            policy: self.policy.text().cloned(),
            users: self.shared.directory.users(),
            layout: Arc::unwrap_or_clone(layout),
            postures,
            faulty_nodes,
            default_accounts,
            is_log_full: self.is_log_full,
            permits: self.permits.clone(),
            label_key: self.label_key.clone(),
        };
        let Shared { conf, slurm_uid, .. } = self.shared;
        give_dir(&paths::shared_dir(conf.state_save_location()), *slurm_uid)?;
        let replace = Replace { durable: true, owner: Some(*slurm_uid) };
        format::SNAPSHOT.write(&self.file, &snapshot, replace)
    }
}

fn groups_of(policy: Option<&Arc<Policy>>) -> BTreeSet<String> {
    policy.iter().flat_map(|policy| policy.groups()).map(String::from).collect()
}
