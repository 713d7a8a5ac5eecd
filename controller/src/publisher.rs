//! Writes the snapshot when policy or groups change, and often enough to show that we are alive.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::fs::lchown;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use sguard_host::files::{Replace, ensure_dir};
use sguard_host::handover::{read_snapshot, snapshot_file};
use sguard_host::policy_file::Watcher;
use sguard_policy::{Policy, Snapshot, TimeLimit};
use sguard_slurm::SlurmConf;

use crate::directory::Directory;

const HEARTBEAT: Duration = Duration::from_secs(30);

pub struct Publisher {
    file: PathBuf,
    slurm_uid: u32,
    policy: Watcher,
    directory: Arc<Directory>,
    default_time: BTreeMap<String, TimeLimit>,
    /// When the snapshot was last written, and the directory's revision in it.
    written: Option<(Instant, u64)>,
}

impl Publisher {
    /// Carries on from the last snapshot, so that a restart forgets neither policy nor users.
    pub fn resume(conf: &SlurmConf, slurm_uid: u32, directory: Arc<Directory>) -> Self {
        let file = snapshot_file(conf.state_save_location());
        let (text, users) =
            read_snapshot(&file).map(|last| (last.policy, last.users)).unwrap_or_default();
        let policy = Watcher::new(SlurmConf::policy_file(), text);
        directory.restore(groups_of(policy.policy()), users);
        Self { file, slurm_uid, policy, directory, default_time: BTreeMap::new(), written: None }
    }

    pub fn publish_if_due(&mut self) -> io::Result<()> {
        if self.policy.poll() {
            self.written = None;
        }
        let settings =
            self.policy.policy().map(|policy| policy.controller.clone()).unwrap_or_default();
        let max_age = Duration::from_secs(settings.snapshot_max_age_seconds.into());
        let revision = self.directory.revision();
        let is_current = |(at, written): (Instant, u64)| {
            written == revision && at.elapsed() < HEARTBEAT.min(max_age / 3)
        };
        if self.written.is_some_and(is_current) {
            return Ok(());
        }
        self.directory.follow(groups_of(self.policy.policy()), max_age);
        self.write()?;
        self.written = Some((Instant::now(), revision));
        Ok(())
    }

    fn write(&mut self) -> io::Result<()> {
        // A slurm.conf that cannot be read just now leaves the times that it last gave.
        if let Ok(conf) = SlurmConf::read(&SlurmConf::locate()) {
            let partitions = conf.partitions().iter();
            self.default_time = partitions
                .filter_map(|(name, partition)| Some((name.clone(), partition.default_time()?)))
                .collect();
        }
        let snapshot = Snapshot {
            version: Snapshot::VERSION,
            written_at: Timestamp::now(),
            policy: self.policy.text().cloned(),
            users: self.directory.users(),
            default_time: self.default_time.clone(),
        };
        if let Some(dir) = self.file.parent() {
            ensure_dir(dir, 0o700)?;
            lchown(dir, Some(self.slurm_uid), None)?;
        }
        let replace = Replace { durable: true, owner: Some(self.slurm_uid) };
        replace.write(&self.file, &serde_json::to_vec(&snapshot)?)
    }
}

fn groups_of(policy: Option<&Policy>) -> BTreeSet<String> {
    policy.iter().flat_map(|policy| policy.groups()).map(String::from).collect()
}
