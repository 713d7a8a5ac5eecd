//! Appends a record to the spool on the disk, or to the one in memory if its writer allows that.

use std::io;
use std::path::Path;

use sguard_state::paths::SPOOL_DIR;

use crate::spool::{MAX_RECORD_BYTES, SpoolFile};
use crate::{MemorySpool, Record};

#[derive(Debug)]
pub struct Spool {
    disk: SpoolFile,
    memory: Option<(MemorySpool, SpoolFile)>,
}

impl Spool {
    /// A spool in `dir` alone. Writers that run as different users need different names.
    pub fn new(dir: &Path, writer: &str) -> Self {
        Self { disk: SpoolFile::new(dir, writer), memory: None }
    }

    /// Lets the records that the disk cannot take wait in `memory`.
    pub fn with_memory(self, memory: MemorySpool) -> Self {
        let file = SpoolFile::new(memory.dir(), self.disk.path.file_stem().unwrap_or_default());
        Self { memory: Some((memory, file)), ..self }
    }

    /// This host's spool, for one writer.
    pub fn of(writer: &str) -> Self {
        Self::new(Path::new(SPOOL_DIR), writer).with_memory(MemorySpool::of_host())
    }

    pub fn of_root() -> Self {
        Self::of("root")
    }

    /// Appends with one `write`, to the disk or else to memory. It fails only if the record is
    /// lost, and counts that loss.
    pub fn append(&self, record: &Record) -> io::Result<()> {
        self.append_to_disk(record).or_else(|error| self.append_to_memory(record, error))
    }

    /// Like [`Self::append`], and syncs a record that the disk takes.
    pub fn append_and_sync(&self, record: &Record) -> io::Result<()> {
        match line_of(record).and_then(|line| self.disk.write(&line)) {
            Ok(file) => self.disk.sync(&file),
            Err(error) => self.append_to_memory(record, error),
        }
    }

    /// For the record of something that must not happen without it. If this fails, the caller
    /// refuses or tries again, so nothing is kept in memory or counted as lost.
    pub fn append_to_disk(&self, record: &Record) -> io::Result<()> {
        self.disk.append(&line_of(record)?)
    }

    /// Like [`Self::append_to_disk`], but returns only once the record would survive a power cut.
    pub fn append_durably(&self, record: &Record) -> io::Result<()> {
        self.disk.sync(&self.disk.write(&line_of(record)?)?)
    }

    fn append_to_memory(&self, record: &Record, disk_error: io::Error) -> io::Result<()> {
        let Some((memory, file)) = &self.memory else { return Err(disk_error) };
        let appended = memory.check_room(&file.path).and_then(|()| file.append(&line_of(record)?));
        appended.map_err(|error| {
            let counted = if memory.count_loss(1).is_ok() { "" } else { ", and not counted" };
            let problem = format!("{disk_error}; {error}; the record is lost{counted}");
            io::Error::new(disk_error.kind(), problem)
        })
    }
}

fn line_of(record: &Record) -> io::Result<Vec<u8>> {
    // The first newline sets this record apart from one that a full disk cut short.
    let mut line = Vec::with_capacity(512);
    line.push(b'\n');
    serde_json::to_writer(&mut line, record)?;
    line.push(b'\n');
    if line.len() > MAX_RECORD_BYTES {
        let problem = format!("a record of {} bytes is too long", line.len());
        return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
    }
    Ok(line)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::spool::drain;
    use crate::{Event, Outcome};

    #[test]
    fn a_symlink_in_the_spool_is_neither_written_nor_read_and_holds_up_no_record() {
        let top = tempfile::tempdir().unwrap();
        let (victim, spool) = (top.path().join("victim"), Spool::new(top.path(), "root"));
        fs::write(&victim, "kept").unwrap();
        std::os::unix::fs::symlink(&victim, &spool.disk.path).unwrap();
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
