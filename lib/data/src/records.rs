//! Root's directory for one store: its manifests, exports, lists of what is due, and receipts.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use jiff::Timestamp;
use sguard_policy::Policy;
use sguard_state::files::{check_trusted, open_or_create};
use sguard_sys::fs::{ensure_dir, failed};

/// The id of an ingest, an export or a list of due files has 12 hex digits.
pub fn new_id() -> io::Result<String> {
    Ok(hex::encode(sguard_sys::random::<6>()?))
}

/// Only a valid id may become part of a file's name.
pub fn is_id(text: &str) -> bool {
    text.len() == 12 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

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
        policy.stores.keys().map(String::as_str).filter(|_| is_id(id)).find(has_it)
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
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.0).map_err(failed("list", &self.0))? {
            files.push(entry.map_err(failed("list", &self.0))?.path());
        }
        files.retain(|file| kinds.iter().any(|kind| file.extension() == Some(kind.as_ref())));
        files.sort();
        Ok(files)
    }

    /// The lock holds until the file is dropped. `what` names in a refusal what the lock guards.
    pub fn try_lock(&self, name: &str, what: &str) -> Result<File> {
        let file = open_or_create(&self.file(name, "lock"))?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(TryLockError::WouldBlock) => {
                bail!("another `sguard data` is working on {what}; try again when it has finished")
            }
            Err(TryLockError::Error(error)) => Err(failed("lock", &self.0)(error).into()),
        }
    }
}
