//! Where records wait for the host's daemon. A writer never waits for anybody.
//!
//! The daemon takes a file by renaming it and locking it exclusively. A writer holds a shared lock
//! while it appends; if it cannot have the lock, or the file is gone, it opens the name again.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use jiff::Timestamp;
use sguard_state::paths::{CENTRAL_DIR, LOCAL_DIR, SPOOL_DIR};
use sguard_sys::fs::{at_path, if_present};
use sguard_sys::trusted::{Dir, Owners, Untrusted};

use crate::Record;

/// Half of what the shipped rsyslog configuration carries in one message.
pub const MAX_RECORD_BYTES: usize = 32 << 10;
/// Room for the receipts of the jobs that are running already.
const RESERVE_BYTES: u64 = 64 << 20;
const TAKEN: &str = "taken";

#[derive(Debug)]
pub struct Spool {
    file: PathBuf,
    /// Left open between appends, which spares slurmctld a walk along the path for each job.
    kept: Mutex<Option<File>>,
}

impl Spool {
    /// Writers that run as different users need different names.
    pub fn new(dir: &Path, writer: &str) -> Self {
        Self { file: dir.join(writer).with_extension("jsonl"), kept: Mutex::default() }
    }

    pub fn of_root() -> Self {
        Self::new(Path::new(SPOOL_DIR), "root")
    }

    /// Appends with one `write`.
    pub fn append(&self, record: &Record) -> io::Result<()> {
        let file = self.write(record).map_err(at_path(&self.file))?;
        if let (Ok(()), Ok(mut kept)) = (file.unlock(), self.kept.try_lock()) {
            *kept = Some(file);
        }
        Ok(())
    }

    /// Returns only once the record would survive a power cut.
    pub fn append_durably(&self, record: &Record) -> io::Result<()> {
        let sync = |file: File| file.sync_data().and_then(|()| File::open(self.dir())?.sync_all());
        self.write(record).and_then(sync).map_err(at_path(&self.file))
    }

    fn dir(&self) -> &Path {
        self.file.parent().unwrap_or(Path::new("/"))
    }

    fn write(&self, record: &Record) -> io::Result<File> {
        // The first newline sets this record apart from one that a full disk cut short.
        let mut line = Vec::with_capacity(512);
        line.push(b'\n');
        serde_json::to_writer(&mut line, record)?;
        line.push(b'\n');
        if line.len() > MAX_RECORD_BYTES {
            let problem = format!("a record of {} bytes is too long", line.len());
            return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
        }
        let mut file = self.open_locked()?;
        let is_whole = file.write(&line)? == line.len();
        if is_whole { Ok(file) } else { Err(io::ErrorKind::StorageFull.into()) }
    }

    fn open_locked(&self) -> io::Result<File> {
        let mut kept = self.kept.try_lock().ok().and_then(|mut kept| kept.take());
        let open = || in_spool(&self.file, |dir, name| dir.open_or_create(name));
        for _ in 0..8 {
            let file = match kept.take().map_or_else(open, Ok) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    DirBuilder::new().recursive(true).mode(0o700).create(self.dir())?;
                    continue;
                }
                opened => opened?,
            };
            match file.try_lock_shared() {
                Ok(()) if file.metadata()?.nlink() > 0 => return Ok(file),
                Ok(()) | Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        Err(io::Error::new(io::ErrorKind::ResourceBusy, "another program keeps the spool locked"))
    }
}

/// On a controller the directory belongs to SlurmUser, so root must not follow symlinks in it.
fn in_spool<T>(file: &Path, act: impl FnOnce(&Dir, &OsStr) -> io::Result<T>) -> io::Result<T> {
    let owner = file.parent().unwrap_or(file).metadata()?.uid();
    let may_own = |uid| Ok(uid == owner || Owners::US.0(uid)?);
    let (dir, name) = Owners(&may_own).place_of(file)?;
    act(&dir, name)
}

/// Hands each spool file in `dir` to `consume`, and deletes it once that has succeeded.
/// A file that an earlier call did not finish comes first, so `consume` may see it twice.
pub fn drain(dir: &Path, mut consume: impl FnMut(&File) -> io::Result<()>) -> io::Result<()> {
    let listing = fs::read_dir(dir).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let Some(waiting) = if_present(listing).map_err(at_path(dir))? else { return Ok(()) };
    finish(dir, &mut consume)?;
    for file in waiting.iter().map(|entry| entry.path()) {
        if file.extension().is_some_and(|extension| extension == "jsonl") {
            fs::rename(&file, dir.join(TAKEN)).map_err(at_path(&file))?;
            finish(dir, &mut consume)?;
        }
    }
    Ok(())
}

/// Hands `consume` the file that an interrupted [`drain`] has left, if there is one.
pub fn finish(dir: &Path, consume: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    let taken = dir.join(TAKEN);
    let set_aside = |error: &io::Error| {
        if Untrusted::is_cause_of(error) {
            // Kept for the admin, and out of the way of the records behind it.
            let aside = format!("untrusted-{}", Timestamp::now().as_nanosecond());
            let _ = fs::rename(&taken, dir.join(aside));
        }
    };
    let opened = in_spool(&taken, |held, name| held.open_itself(name).inspect_err(set_aside));
    let Some(file) = if_present(opened).map_err(at_path(&taken))? else { return Ok(()) };
    file.lock()?;
    consume(&file)?;
    fs::remove_file(&taken).map_err(at_path(&taken))
}

/// The first of the log's directories whose disk is down to its reserve. While there is one,
/// jobs that need a record are refused.
pub fn full_dir(with_central: bool) -> Option<&'static str> {
    let mut dirs = [SPOOL_DIR, LOCAL_DIR].into_iter().chain(with_central.then_some(CENTRAL_DIR));
    dirs.find(|dir| is_disk_full(dir.as_ref(), |size| RESERVE_BYTES.min(size / 20)))
}

/// Whether the disk of `dir` has no free inode, or fewer free bytes than `reserve` gives for its size.
pub fn is_disk_full(dir: &Path, reserve: impl FnOnce(u64) -> u64) -> bool {
    let Ok(disk) = rustix::fs::statvfs(dir) else { return false };
    let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
    bytes(disk.f_bavail) < reserve(bytes(disk.f_blocks)) || disk.f_files > 0 && disk.f_favail == 0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Event, Outcome};

    #[test]
    fn a_symlink_in_the_spool_is_neither_written_nor_read_and_holds_up_no_record() {
        let top = tempfile::tempdir().unwrap();
        let (victim, spool) = (top.path().join("victim"), Spool::new(top.path(), "root"));
        fs::write(&victim, "kept").unwrap();
        std::os::unix::fs::symlink(&victim, &spool.file).unwrap();
        let record = Record::new(Event::Policy(None), Outcome::Success, "loaded".into()).unwrap();
        assert!(spool.append(&record).is_err());
        assert!(drain(top.path(), |_| panic!("the symlink was followed")).is_err());
        assert_eq!(fs::read_to_string(victim).unwrap(), "kept");

        spool.append(&record).unwrap();
        let mut text = String::new();
        drain(top.path(), |file| io::read_to_string(file).map(|read| text = read)).unwrap();
        assert!(text.contains("loaded"));
    }
}
