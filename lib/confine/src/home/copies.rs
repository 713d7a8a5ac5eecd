//! Which files and directories of a lasting home came from the real one. Without this list, an
//! outdated copy could not be told from a file that a job has written, nor a new file from one that
//! a job has deleted.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{File, TryLockError};
use std::io::{self, Read, Write};
use std::ops::Bound;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{OFlags, Stat, renameat};
use serde::{Deserialize, Serialize};
use sguard_state::format::HOME_COPIES;
use sguard_state::home::{COPIES, OWN_DIR};
use sguard_sys::fs::{if_present, open_below, open_or_make_dir};
use sguard_sys::thread::poll;

const DRAFT: &str = "copies.draft";
const LOCK: &str = "copies.lock";
/// The file is the user's, and a program of root's reads it.
const MOST_BYTES: u64 = 64 << 20;
/// Further links come back if a job deletes them.
const MOST_LINKS: usize = 50_000;

/// A file's size, and the seconds and nanoseconds of its last change.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version(i64, i64, i64);

impl Version {
    pub fn of(file: &Stat) -> Self {
        Self(file.st_size as _, file.st_mtime as _, file.st_mtime_nsec as _)
    }

    pub fn is_newer_than(self, other: Self) -> bool {
        (self.1, self.2) > (other.1, other.2)
    }

    pub fn is_older_than_ctime(self, other: &Stat) -> bool {
        (self.1, self.2) < (other.st_ctime as _, other.st_ctime_nsec as _)
    }

    /// A copy keeps its original's time, though some file systems store only the seconds.
    pub fn looks_copied_from(self, real: Self) -> bool {
        self == real || self == Self(real.0, real.1, 0)
    }
}

/// Both versions as they were when the copy was made.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Copy {
    pub real: Version,
    pub own: Version,
    /// The real file's ctime, which also tells of a new mode, or of new content with an old date.
    pub changed: (i64, i64),
}

impl Copy {
    pub fn of(real: &Stat, own: Version) -> Self {
        let changed = (real.st_ctime as _, real.st_ctime_nsec as _);
        Self { real: Version::of(real), own, changed }
    }

    pub fn is_of(self, real: &Stat) -> bool {
        self == Self::of(real, self.own)
    }
}

/// The paths are relative to the home, and all are UTF-8.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Copies {
    pub files: BTreeMap<PathBuf, Copy>,
    pub dirs: BTreeSet<PathBuf>,
    /// The real entries that were linked, or were made a directory.
    pub links: BTreeMap<PathBuf, Version>,
}

impl Copies {
    /// Whether this very version has been in the lasting home.
    pub fn has_had(&self, path: &Path, real: Version) -> bool {
        self.files.get(path).map(|copy| &copy.real).or(self.links.get(path)) == Some(&real)
    }

    pub fn note_link(&mut self, path: PathBuf, real: Version) {
        if path.to_str().is_some()
            && (self.links.len() < MOST_LINKS || self.links.contains_key(&path))
        {
            self.links.insert(path, real);
        }
    }

    /// Forgets the entries of `dir` that are gone, and all below them.
    pub fn prune(&mut self, dir: &Path, is_gone: impl Fn(&OsStr) -> bool) {
        fn prune<T>(map: &mut BTreeMap<PathBuf, T>, dir: &Path, is_gone: impl Fn(&OsStr) -> bool) {
            let later = map.range::<Path, _>((Bound::Excluded(dir), Bound::Unbounded));
            let below =
                later.map_while(|(it, _)| Some((it, it.strip_prefix(dir).ok()?.iter().next()?)));
            let gone = below.filter(|(_, name)| is_gone(name)).map(|(path, _)| path.clone());
            for path in Vec::from_iter(gone) {
                map.remove(&path);
            }
        }
        prune(&mut self.files, dir, &is_gone);
        prune(&mut self.links, dir, &is_gone);
    }
}

/// Keeps the prologs of the user's other jobs, on any node, from changing the home meanwhile.
pub struct LockedList {
    dir: OwnedFd,
    stored: Copies,
    _lock: File,
}

impl LockedList {
    pub fn open(home: &OwnedFd, patience: Duration) -> io::Result<(Self, Copies)> {
        let dir = open_or_make_dir(home, OWN_DIR.as_ref(), 0o700)?;
        let lock = File::from(open_below(&dir, LOCK.as_ref(), OFlags::RDWR | OFlags::CREATE)?);
        // A file system that has no locks gives another error.
        let is_free = || (!matches!(lock.try_lock(), Err(TryLockError::WouldBlock))).then_some(());
        poll(patience, is_free).ok_or(io::Error::other("another job keeps it locked"))?;
        let mut bytes = Vec::new();
        if let Some(file) = if_present(open_below(&dir, COPIES.as_ref(), OFlags::RDONLY))? {
            File::from(file).take(MOST_BYTES).read_to_end(&mut bytes)?;
        }
        // The user, or the store's retention, can have removed or damaged it.
        let stored: Copies = HOME_COPIES.decode(&bytes).unwrap_or_default();
        Ok((Self { dir, stored: stored.clone(), _lock: lock }, stored))
    }

    pub fn save(self, copies: &Copies) -> io::Result<()> {
        if *copies == self.stored {
            return Ok(());
        }
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC;
        let mut draft = File::from(open_below(&self.dir, DRAFT.as_ref(), flags)?);
        draft.write_all(&HOME_COPIES.encode(copies)?)?;
        // NFS reports a full quota only now.
        draft.sync_data()?;
        Ok(renameat(&self.dir, DRAFT, &self.dir, COPIES)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sample_opens_whole() {
        let sample = include_bytes!("../../../../tests/formats/copies.json");
        let read: Copies = HOME_COPIES.decode(sample).unwrap();
        assert_eq!(HOME_COPIES.encode(&read).unwrap().trim_ascii(), sample);
    }
}
