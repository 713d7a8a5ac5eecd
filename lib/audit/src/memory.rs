//! The second spool, in memory, for the records that the disk cannot take, and the count of those
//! that were lost all the same.
//!
//! Each count is the length of a file. A writer thus adds to it with one atomic append, and the
//! daemon sets it without needing a free block.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate};
use sguard_state::paths::MEMORY_SPOOL_DIR;
use sguard_sys::fs::{at_path, ensure_dir, if_present};

use crate::spool::{in_spool, is_down_to_reserve, is_waiting};

/// For each writer: tens of thousands of records.
const MOST_BYTES: u64 = 32 << 20;
/// One byte for each record that was lost.
const LOST: &str = "lost";
/// How many of those the chain has a record of. Only the daemon creates it, once in each boot.
const REPORTED: &str = "reported";
/// Exists once this boot has counted the records that the last one noted off the host.
const REMOTE_NOTE_COUNTED: &str = "remote-note-counted";
/// So many further losses can be counted while the memory's file system is full too.
const COUNTER_ROOM: u64 = 256 << 10;

#[derive(Clone, Debug)]
pub struct MemorySpool(PathBuf);

impl MemorySpool {
    pub fn new(dir: &Path) -> Self {
        Self(dir.into())
    }

    pub fn of_host() -> Self {
        Self::new(Path::new(MEMORY_SPOOL_DIR))
    }

    pub fn dir(&self) -> &Path {
        &self.0
    }

    /// Fails once a writer's `file` is at its limit, or would take room that other programs need.
    pub(crate) fn check_room(&self, file: &Path) -> io::Result<()> {
        if length(file)?.unwrap_or(0) < MOST_BYTES && !is_down_to_reserve(&self.0) {
            return Ok(());
        }
        Err(io::Error::new(io::ErrorKind::StorageFull, format!("{} is full", self.0.display())))
    }

    pub(crate) fn count_loss(&self, records: u64) -> io::Result<()> {
        io::copy(&mut io::repeat(b'.').take(records), &mut self.open(LOST)?).map(drop)
    }

    /// How many records this boot has lost, and the previous one has taken with it.
    pub fn lost(&self) -> io::Result<u64> {
        Ok(length(&self.0.join(LOST))?.unwrap_or(0))
    }

    /// Sets room aside for the count. The first call in a boot also counts `lost_at_reboot`.
    pub fn prepare(&self, lost_at_reboot: u64) -> io::Result<()> {
        ensure_dir(&self.0, 0o700)?;
        let (counter, owner) = (self.open(LOST)?, self.0.metadata()?.uid());
        let metadata = counter.metadata()?;
        // On a controller, SlurmUser counts too.
        if metadata.uid() != owner {
            fchown(&counter, Some(owner), None)?;
        }
        // Without this room, counting still works for as long as the file system has some.
        let _ = fallocate(&counter, FallocateFlags::KEEP_SIZE, metadata.len(), COUNTER_ROOM);
        self.count_once(REPORTED, lost_at_reboot)
    }

    /// The first call in a boot counts these records as lost. They are those that the last boot
    /// noted off the host, because its disk did not take the note.
    pub fn count_remote_note(&self, records: u64) -> io::Result<()> {
        ensure_dir(&self.0, 0o700)?;
        self.count_once(REMOTE_NOTE_COUNTED, records)
    }

    fn count_once(&self, marker: &str, records: u64) -> io::Result<()> {
        if length(&self.0.join(marker))?.is_none() {
            self.count_loss(records)?;
            self.open(marker)?;
        }
        Ok(())
    }

    /// Gives `record` the number of losses that it has not had yet, if there are any. A crash just
    /// after that makes them come again, so a loss can be counted twice but is never left out.
    pub fn report_loss(&self, record: impl FnOnce(u64) -> io::Result<()>) -> io::Result<()> {
        let Some(reported) = length(&self.0.join(REPORTED))? else { return Ok(()) };
        let lost = self.lost()?;
        if lost <= reported {
            return Ok(());
        }
        record(lost - reported)?;
        self.open(REPORTED)?.set_len(lost)
    }

    /// How many records would be missing without a trace after a reboot: those that wait here,
    /// and those whose loss is not in the chain yet.
    pub fn at_risk(&self) -> io::Result<u64> {
        let reported = length(&self.0.join(REPORTED))?.unwrap_or(0);
        let mut count = self.lost()?.saturating_sub(reported);
        for entry in fs::read_dir(&self.0).map_err(at_path(&self.0))? {
            let path = entry?.path();
            if is_waiting(&path) {
                let file = in_spool(&path, |dir, name| dir.open_itself(name));
                count += file.and_then(count_records).map_err(at_path(&path))?;
            }
        }
        Ok(count)
    }

    fn open(&self, name: &str) -> io::Result<File> {
        let file = self.0.join(name);
        in_spool(&file, |dir, name| dir.open_or_create(name)).map_err(at_path(&file))
    }
}

fn length(file: &Path) -> io::Result<Option<u64>> {
    Ok(if_present(file.symlink_metadata()).map_err(at_path(file))?.map(|it| it.len()))
}

fn count_records(file: File) -> io::Result<u64> {
    let (mut reader, mut count) = (BufReader::with_capacity(128 << 10, file), 0);
    loop {
        match reader.skip_until(b'\n')? {
            0 => return Ok(count),
            bytes => count += u64::from(bytes > 1),
        }
    }
}
