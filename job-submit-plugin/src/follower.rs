//! Keeps the latest snapshot in memory. A separate thread reads it, because StateSaveLocation can
//! be on NFS, and a read there can block.

use std::os::unix::fs::MetadataExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sguard_policy_file::snapshot;
use sguard_slurm_plugin::log_error;
use sguard_state::paths;
use sguard_sys::thread::{locked, spawn};

use crate::facts::Facts;

const PERIOD: Duration = Duration::from_millis(100);

/// Locked only to copy or swap the pointer.
type Latest = Mutex<Option<Arc<Facts>>>;

static FOLLOWED: Mutex<Option<Arc<Latest>>> = Mutex::new(None);
/// Whether there are no fresh facts because other users can write to the snapshot's directory.
static IS_UNTRUSTED: AtomicBool = AtomicBool::new(false);
static SLURMDBD_HIDES_JOBS: Mutex<Option<bool>> = Mutex::new(None);

const UNTRUSTED: &str = "others than root and SlurmUser can change StateSaveLocation, \
    until an admin runs chown or chmod go-w on what `sguard doctor --only policy-owner` names";

/// The facts to decide from, or why there are none.
pub fn current() -> Result<Arc<Facts>, &'static str> {
    let lacking = |cause| if IS_UNTRUSTED.load(Ordering::Relaxed) { UNTRUSTED } else { cause };
    let facts = locked(&FOLLOWED).as_ref().and_then(|latest| locked(latest).clone());
    let facts = facts.ok_or_else(|| lacking("sguard has no valid policy"))?;
    if facts.policy().enforces_any() && !facts.is_fresh() {
        return Err(lacking("sguard-controld has been silent for too long"));
    }
    Ok(facts)
}

/// `None` until slurmdbd has answered once.
pub fn slurmdbd_hides_jobs() -> Option<bool> {
    *locked(&SLURMDBD_HIDES_JOBS)
}

/// Reads the snapshot now, and again whenever it changes.
pub fn follow(file: PathBuf) -> Result<(), String> {
    let latest = Arc::new(Latest::default());
    let mut follower = Follower { file, version: None, privacy_version: None, logged_error: None };
    follower.refresh(&latest);
    let weak = Arc::downgrade(&latest);
    *locked(&FOLLOWED) = Some(latest);
    let keep_fresh = move || {
        while weak.upgrade().map(|latest| follower.refresh(&latest)).is_some() {
            std::thread::sleep(PERIOD);
        }
    };
    spawn("sguard", keep_fresh).map_err(|error| format!("sguard: cannot start a thread: {error}"))
}

/// Does not wait for the thread, which may be stuck on the file system.
pub fn stop_following() {
    locked(&FOLLOWED).take();
}

/// A file's inode and time of change.
type Version = (u64, i64, i64);

fn version_of(file: &Path) -> Option<Version> {
    file.metadata().ok().map(|found| (found.ino(), found.ctime(), found.ctime_nsec()))
}

struct Follower {
    file: PathBuf,
    version: Option<Version>,
    /// The version of slurmdbd's answer that has been read.
    privacy_version: Option<Version>,
    logged_error: Option<String>,
}

impl Follower {
    /// A snapshot that cannot be used leaves the last good one in place, until that is too old.
    fn refresh(&mut self, latest: &Latest) {
        let is_fresh = locked(latest).as_ref().is_some_and(|facts| facts.is_fresh());
        let is_untrusted = || catch_unwind(|| snapshot::is_untrusted(&self.file)).unwrap_or(false);
        IS_UNTRUSTED.store(!is_fresh && is_untrusted(), Ordering::Relaxed);
        let version = version_of(&self.file);
        self.refresh_privacy();
        if version.is_some() && version == self.version {
            return;
        }
        // A panic would end the thread, and the plugin would never see a later policy.
        if catch_unwind(AssertUnwindSafe(|| self.read(latest, version))).is_err() {
            log_error("sguard: panic: the snapshot could not be taken in; the last good one stays");
            // The same file would cause the same panic, ten times a second.
            self.version = version;
        }
    }

    /// Reads whether slurmdbd hides jobs, if that file has changed or could not be read last time.
    fn refresh_privacy(&mut self) {
        let version = version_of(paths::SLURMDBD_HIDES_JOBS.as_ref());
        if version.is_none() || version != self.privacy_version {
            let hides_jobs = catch_unwind(snapshot::slurmdbd_hides_jobs).unwrap_or(None);
            *locked(&SLURMDBD_HIDES_JOBS) = hides_jobs;
            self.privacy_version = hides_jobs.and(version);
        }
    }

    fn read(&mut self, latest: &Latest, version: Option<Version>) {
        let last = locked(latest).clone();
        match Facts::read(&self.file, last.as_deref()).map_err(|it| it.to_string()) {
            Ok(facts) => {
                let facts = Arc::new(facts);
                let replaced = locked(latest).replace(Arc::clone(&facts));
                // Freed here, after the lock is released.
                drop(replaced);
                facts.forget_outdated_answers();
                (self.version, self.logged_error) = (version, None);
            }
            Err(cause) if self.logged_error.as_ref() != Some(&cause) => {
                log_error(&format!("sguard: {cause}; run `sguard doctor`"));
                self.logged_error = Some(cause);
            }
            Err(_) => {}
        }
    }
}
