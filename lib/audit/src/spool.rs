//! Where records wait for the host's daemon. A writer never waits for anybody.
//!
//! The daemon takes a file by renaming it and locking it exclusively. A writer holds a shared lock
//! while it appends; if it cannot have the lock, or the file is gone, it opens the name again.

use std::ffi::OsStr;
use std::fs::{self, File, TryLockError};
use std::io::{self, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use jiff::Timestamp;
use rustix::fs::{AtFlags, StatxFlags, statx};
use rustix::io::Errno;
use sguard_state::paths::{CENTRAL_DIR, LOCAL_DIR, SPOOL_DIR};
use sguard_sys::fs::{at_path, ensure_dir, if_present};
use sguard_sys::trusted::{Dir, Owners, Untrusted};

/// Half of what the shipped rsyslog configuration carries in one message.
pub const MAX_RECORD_BYTES: usize = 32 << 10;
/// Room for the receipts of the jobs that are running already.
const RESERVE_BYTES: u64 = 64 << 20;
const TAKEN: &str = "taken";

/// One writer's file in one spool directory.
#[derive(Debug)]
pub(crate) struct SpoolFile {
    pub path: PathBuf,
    /// Left open between appends, which spares slurmctld a walk along the path for each job.
    kept: Mutex<Option<File>>,
}

impl SpoolFile {
    pub fn new(dir: &Path, writer: impl AsRef<Path>) -> Self {
        Self { path: dir.join(writer).with_extension("jsonl"), kept: Mutex::default() }
    }

    fn dir(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new("/"))
    }

    pub fn append(&self, line: &[u8]) -> io::Result<()> {
        let file = self.write(line)?;
        if let (Ok(()), Ok(mut kept)) = (file.unlock(), self.kept.try_lock()) {
            *kept = Some(file);
        }
        Ok(())
    }

    pub fn sync(&self, file: &File) -> io::Result<()> {
        let synced = file.sync_data().and_then(|()| File::open(self.dir())?.sync_all());
        synced.map_err(at_path(&self.path))
    }

    pub fn write(&self, line: &[u8]) -> io::Result<File> {
        let written = self.open_locked().and_then(|mut file| match file.write(line)? {
            bytes if bytes == line.len() => Ok(file),
            bytes => {
                let _ = take_back(&file, bytes as u64);
                Err(Errno::NOSPC.into())
            }
        });
        written.map_err(at_path(&self.path))
    }

    fn open_locked(&self) -> io::Result<File> {
        let mut kept = self.kept.try_lock().ok().and_then(|mut kept| kept.take());
        let open = || in_spool(&self.path, |dir, name| dir.open_or_create(name));
        for _ in 0..8 {
            let file = match kept.take().map_or_else(open, Ok) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    ensure_dir(self.dir(), 0o700)?;
                    continue;
                }
                opened => opened?,
            };
            match file.try_lock_shared() {
                Ok(()) if has_name(&file)? => return Ok(file),
                Ok(()) | Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        Err(io::Error::new(io::ErrorKind::ResourceBusy, "another program keeps the spool locked"))
    }
}

/// Asks only for the link count. Once a file's times have been read, Linux 6.13 and later update
/// its inode at the next write, which slows each append.
fn has_name(file: &File) -> io::Result<bool> {
    Ok(statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::NLINK)?.stx_nlink > 0)
}

/// Cuts off the `bytes` of a record that a full disk has taken only a part of, unless another
/// writer is in the way. What stays becomes a `damaged` record.
fn take_back(mut file: &File, bytes: u64) -> io::Result<()> {
    file.try_lock()?;
    let end = file.stream_position()?;
    if file.metadata()?.len() == end { file.set_len(end.saturating_sub(bytes)) } else { Ok(()) }
}

/// On a controller the directory belongs to SlurmUser, so root must not follow symlinks in it.
pub(crate) fn in_spool<T>(
    file: &Path,
    act: impl FnOnce(&Dir, &OsStr) -> io::Result<T>,
) -> io::Result<T> {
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

/// Whether [`drain`] may have left a file in `dir` for [`finish`].
pub fn is_unfinished(dir: &Path) -> bool {
    !matches!(if_present(dir.join(TAKEN).symlink_metadata()), Ok(None))
}

/// Whether `file` holds records that [`drain`] has yet to hand over.
pub(crate) fn is_waiting(file: &Path) -> bool {
    file.ends_with(TAKEN) || file.extension().is_some_and(|extension| extension == "jsonl")
}

/// The log's directories whose disk is down to its reserve.
pub fn full_dirs(with_central: bool) -> impl Iterator<Item = &'static str> {
    log_dirs(with_central).filter(|dir| is_down_to_reserve(dir.as_ref()))
}

/// The first of [`full_dirs`]. While there is one, jobs that need a record are refused.
pub fn full_dir(with_central: bool) -> Option<&'static str> {
    full_dirs(with_central).next()
}

/// The directories in which this host keeps audit records.
pub fn log_dirs(with_central: bool) -> impl Iterator<Item = &'static str> {
    [SPOOL_DIR, LOCAL_DIR].into_iter().chain(with_central.then_some(CENTRAL_DIR))
}

pub(crate) fn is_down_to_reserve(dir: &Path) -> bool {
    is_disk_full(dir, |size| RESERVE_BYTES.min(size / 20))
}

/// Whether the disk of `dir` has no free inode, or fewer free bytes than `reserve` gives for its size.
pub fn is_disk_full(dir: &Path, reserve: impl FnOnce(u64) -> u64) -> bool {
    let Ok(disk) = rustix::fs::statvfs(dir) else { return false };
    let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
    bytes(disk.f_bavail) < reserve(bytes(disk.f_blocks)) || disk.f_files > 0 && disk.f_favail == 0
}
