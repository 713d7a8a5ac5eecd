//! The snapshot, held in memory. A thread of its own reads it, as the state directory may be NFS.

use std::borrow::Cow;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use jiff::Timestamp;
use sguard_host::handover;
use sguard_policy::{Class, Mode, Policy, Snapshot, TimeLimit, UserFacts};
use sguard_slurm::plugin::log_error;

const PERIOD: Duration = Duration::from_millis(100);

/// Locked only to copy or swap the pointer.
type Latest = Mutex<Option<Arc<Facts>>>;

static FOLLOWED: Mutex<Option<Arc<Latest>>> = Mutex::new(None);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Facts {
    pub policy: Policy,
    snapshot: Snapshot,
}

impl Facts {
    fn read(file: &Path) -> Result<Self, String> {
        let snapshot = handover::read_snapshot(file).map_err(|error| error.to_string())?;
        let text = snapshot.policy.as_ref().ok_or("sguard-controld has found no valid policy")?;
        Ok(Self { policy: text.parse().map_err(|error| error.to_string())?, snapshot })
    }

    fn trusts(&self, then: Timestamp) -> bool {
        self.policy.controller.trusts(then, Timestamp::now())
    }

    /// `None` if the snapshot lacks the user and `sguard-controld` does not answer in time.
    pub fn user(&self, uid: u32) -> Option<Cow<'_, UserFacts>> {
        match self.snapshot.users.get(&uid).filter(|user| self.trusts(user.checked_at)) {
            Some(known) => Some(Cow::Borrowed(known)),
            None => handover::look_up(uid).ok().map(Cow::Owned),
        }
    }

    /// For a job that asks for no limit: what Slurm would give it, but at most the class's.
    pub fn default_time(&self, class: &Class, partitions: &str) -> Option<TimeLimit> {
        let of_partitions =
            partitions.split(',').filter_map(|name| self.snapshot.default_time.get(name));
        class.max_time.map(|max| of_partitions.copied().fold(max, Ord::min))
    }
}

/// The facts to decide from, or why there are none.
pub fn current() -> Result<Arc<Facts>, &'static str> {
    let facts = lock(&FOLLOWED).as_ref().and_then(|latest| lock(latest).clone());
    let facts = facts.ok_or("sguard has no valid policy")?;
    if facts.policy.mode == Mode::Enforce && !facts.trusts(facts.snapshot.written_at) {
        return Err("sguard-controld has been silent for too long");
    }
    Ok(facts)
}

/// Reads the snapshot now, and again whenever it changes.
pub fn follow(file: PathBuf) -> Result<(), String> {
    let latest = Arc::new(Latest::default());
    let mut follower = Follower { file, version: None, complaint: None };
    follower.refresh(&latest);
    let weak = Arc::downgrade(&latest);
    *lock(&FOLLOWED) = Some(latest);
    let keep_fresh = move || {
        while weak.upgrade().map(|latest| follower.refresh(&latest)).is_some() {
            thread::sleep(PERIOD);
        }
    };
    let started = thread::Builder::new().name("sguard".into()).spawn(keep_fresh);
    started.map(drop).map_err(|error| format!("sguard: cannot start a thread: {error}"))
}

/// Does not wait for the thread, which may be stuck on the file system.
pub fn stop_following() {
    lock(&FOLLOWED).take();
}

struct Follower {
    file: PathBuf,
    /// Inode and time of change of the file that was last read with success.
    version: Option<(u64, i64, i64)>,
    complaint: Option<String>,
}

impl Follower {
    /// A snapshot that cannot be used leaves the last good one in place, until that is too old.
    fn refresh(&mut self, latest: &Latest) {
        let version = self.file.metadata().ok().map(|m| (m.ino(), m.ctime(), m.ctime_nsec()));
        if version.is_some() && version == self.version {
            return;
        }
        match Facts::read(&self.file) {
            Ok(facts) => {
                let replaced = lock(latest).replace(Arc::new(facts));
                // Freed here, after the lock is released.
                drop(replaced);
                (self.version, self.complaint) = (version, None);
            }
            Err(cause) if self.complaint.as_ref() != Some(&cause) => {
                log_error(&format!("sguard: {cause}; run `sguard doctor`"));
                self.complaint = Some(cause);
            }
            Err(_) => {}
        }
    }
}
