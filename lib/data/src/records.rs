//! Root's directory for one store: its manifests, exports, lists of what is due, and receipts.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use sguard_policy::Policy;
use sguard_state::files::check_trusted;
use sguard_sys::fs::{ensure_dir, failed};

use crate::id;

pub struct StoreRecords(PathBuf);

impl StoreRecords {
    fn at(base: &Path, store: &str) -> Self {
        let escaped = store.bytes().map(|byte| match byte {
            b'-' | b'_' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => char::from(byte).to_string(),
            _ => format!("%{byte:02x}"),
        });
        Self(base.join(String::from_iter(escaped)))
    }

    /// The store that has the file `ID.KIND`.
    pub fn store_with<'p>(policy: &'p Policy, id: &str, kind: &str) -> Option<&'p str> {
        let has_it = |name: &&str| Self::at(&policy.data.path, name).file(id, kind).exists();
        policy.stores.keys().map(String::as_str).filter(|_| id::is_valid(id)).find(has_it)
    }

    pub fn open(base: &Path, store: &str) -> io::Result<Self> {
        let Self(dir) = Self::at(base, store);
        ensure_dir(base, 0o700)?;
        check_trusted(base, Some(rustix::process::geteuid().as_raw()))?;
        ensure_dir(&dir, 0o700)?;
        Ok(Self(dir))
    }

    pub fn file(&self, id: &str, kind: &str) -> PathBuf {
        self.0.join(format!("{id}.{kind}"))
    }

    /// These names sort by their time.
    pub fn dated_file(&self, time: Timestamp, id: &str, kind: &str) -> PathBuf {
        self.file(&format!("{}-{id}", time.strftime("%Y%m%dT%H%M%S%.6fZ")), kind)
    }

    pub fn files(&self, kinds: &[&str]) -> io::Result<Vec<PathBuf>> {
        let list = || {
            fs::read_dir(&self.0)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()
        };
        let mut files = list().map_err(failed("list", &self.0))?;
        files
            .retain(|file| kinds.iter().any(|kind| file.extension().is_some_and(|it| it == *kind)));
        files.sort();
        Ok(files)
    }

    fn lock_file(&self, name: &str) -> io::Result<File> {
        let path = self.file(name, "lock");
        File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(&path)
            .map_err(failed("open", &path))
    }

    pub fn wait_for_lock(&self, name: &str) -> io::Result<File> {
        let file = self.lock_file(name)?;
        file.lock().map(|()| file)
    }

    /// `None` if another process has the lock. The lock holds until the file is dropped.
    pub fn try_lock(&self, name: &str) -> io::Result<Option<File>> {
        let file = self.lock_file(name)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(failed("lock", &self.0)(error)),
        }
    }
}
