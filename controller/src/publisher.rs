//! Writes the snapshot when any fact changes, and often enough to show that we are alive.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use sguard_access::grants::{self, Change, Ledger};
use sguard_daemon::policy_watcher::Watcher;
use sguard_policy::{Policy, Snapshot};
use sguard_policy_file::snapshot::read_snapshot;
use sguard_slurm_config::SlurmConf;
use sguard_state::files::{Replace, give_dir};
use sguard_state::paths;
use sguard_sys::thread::locked;
use sguard_types::{Layout, Permit, Postures};

use crate::directory::Directory;
use crate::survey::{Inherited, Survey};

const HEARTBEAT: Duration = Duration::from_secs(30);

pub struct Publisher {
    file: PathBuf,
    slurm_uid: u32,
    pub policy: Watcher,
    directory: Arc<Directory>,
    pub inherited: Inherited,
    pub layout: Arc<Layout>,
    postures: Postures,
    default_accounts: Option<BTreeMap<u32, String>>,
    is_log_full: bool,
    ledger: Ledger,
    /// As of the ledger's last change.
    permits: (Option<Change>, BTreeMap<u32, Vec<Permit>>),
    /// When the snapshot was last written, and the directory's revision in it.
    written: Option<(Instant, u64)>,
}

impl Publisher {
    /// Carries on from the last snapshot, so that a restart forgets nothing.
    pub fn resume(
        conf: &SlurmConf,
        ledger: Ledger,
        slurm_uid: u32,
        directory: Arc<Directory>,
    ) -> Self {
        let file = paths::snapshot(conf.state_save_location());
        let last = read_snapshot(&file).map(|last| {
            (last.policy, last.users, last.layout, last.default_accounts, last.postures)
        });
        let (text, users, layout, accounts, postures) = last.unwrap_or_default();
        let default_accounts = if conf.has_accounting() { accounts } else { Some(BTreeMap::new()) };
        let policy = Watcher::new(paths::policy(), text);
        directory.restore(groups_of(policy.policy()), users);
        let inherited = Inherited::default();
        Self {
            file,
            slurm_uid,
            policy,
            directory,
            inherited,
            layout: Arc::new(layout),
            postures,
            default_accounts,
            is_log_full: false,
            ledger,
            permits: Default::default(),
            written: None,
        }
    }

    pub fn learn(&mut self, Survey { layout, default_accounts }: Survey) {
        let default_accounts = Some(default_accounts);
        if (&layout, &default_accounts) != (&self.layout, &self.default_accounts) {
            (self.layout, self.default_accounts, self.written) =
                (layout.into(), default_accounts, None);
        }
    }

    pub fn learn_postures(&mut self, postures: Postures) {
        if postures != self.postures {
            (self.postures, self.written) = (postures, None);
        }
    }

    pub fn publish_if_due(&mut self) -> io::Result<()> {
        let is_log_full = sguard_audit::full_dir(true).is_some();
        if self.policy.poll() || is_log_full != self.is_log_full {
            (self.is_log_full, self.written) = (is_log_full, None);
        }
        self.follow_grants();
        let policy = self.policy.policy();
        let settings = policy.map(|policy| policy.controller.clone()).unwrap_or_default();
        let max_age = Duration::from_secs(settings.snapshot_max_age_seconds.into());
        let revision = self.directory.revision();
        let is_current = |(at, written): (Instant, u64)| {
            written == revision && at.elapsed() < HEARTBEAT.min(max_age / 3)
        };
        if self.written.is_some_and(is_current) {
            return Ok(());
        }
        self.directory.follow(groups_of(policy), max_age);
        let inherited = policy
            .iter()
            .flat_map(|policy| &policy.classes)
            .filter(|(_, class)| class.is_inherited());
        *locked(&self.inherited) = inherited.map(|(name, _)| name.clone()).collect();
        self.write()?;
        self.written = Some((Instant::now(), revision));
        Ok(())
    }

    /// A ledger that cannot be read grants nothing.
    fn follow_grants(&mut self) {
        let change = self.ledger.last_change();
        if change.is_some() && change == self.permits.0 {
            return;
        }
        let read = self.ledger.read();
        let permits = grants::permits(read.as_deref().unwrap_or_default());
        if permits != self.permits.1 {
            self.written = None;
        }
        self.permits = (change.filter(|_| read.is_ok()), permits);
    }

    fn write(&self) -> io::Result<()> {
        let snapshot = Snapshot {
            version: Snapshot::VERSION,
            written_at: Timestamp::now(),
            policy: self.policy.text().cloned(),
            users: self.directory.users(),
            layout: Layout::clone(&self.layout),
            postures: self.postures.clone(),
            default_accounts: self.default_accounts.clone(),
            is_log_full: self.is_log_full,
            permits: self.permits.1.clone(),
        };
        if let Some(dir) = self.file.parent() {
            give_dir(dir, self.slurm_uid)?;
        }
        let replace = Replace { durable: true, owner: Some(self.slurm_uid) };
        replace.write(&self.file, &serde_json::to_vec(&snapshot)?)
    }
}

fn groups_of(policy: Option<&Policy>) -> BTreeSet<String> {
    policy.iter().flat_map(|policy| policy.groups()).map(String::from).collect()
}
