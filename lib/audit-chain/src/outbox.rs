//! The lines that a controller has gathered and its SIEM may not have yet, in the order of their
//! arrival. rsyslog alone would lose those that it holds in memory when it ends.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::Path;

use jiff::Timestamp;
use sguard_sys::fs::at_path;

use crate::forward::{Forwarder, Queues};
use crate::{Segment, check_gathered};

/// More than is sent again after a restart, so that one old file is enough to keep.
const FILE_BYTES: u64 = 2 << 20;

pub struct Outbox<'d>(pub &'d Path);

impl Outbox<'_> {
    /// Returns once the line would survive a power cut.
    pub fn add(&self, line: &[u8]) -> io::Result<()> {
        // Lines that are no records, such as those of `flush`, are dropped.
        if !line.trim_ascii().starts_with(b"{") {
            return Ok(());
        }
        check_gathered(self.0, None)?;
        let dir = self.lock().map_err(at_path(self.0))?;
        let mut file = self.open_last()?;
        let mut append = || {
            let (length, mut last) = (file.metadata()?.len(), *b"\n");
            match length {
                0 => dir.sync_all()?,
                _ => file.read_exact_at(&mut last, length - 1)?,
            }
            // A line that a crash has cut short must not take this one with it.
            let lead: &[u8] = if last == *b"\n" { b"" } else { b"\n" };
            let written = file.write_all(&[lead, line.trim_ascii(), b"\n"].concat());
            written.inspect_err(|_| drop(file.set_len(length))).and_then(|()| file.sync_data())
        };
        append().map_err(at_path(self.0))
    }

    /// The writer of a stopped rsyslog can still run beside that of the next one.
    fn lock(&self) -> io::Result<File> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.0)?;
        let dir = File::open(self.0)?;
        dir.lock().map(|()| dir)
    }

    fn open_last(&self) -> io::Result<File> {
        let last = Segment::all(self.0)?.pop().unwrap_or(Segment::at(Timestamp::now()));
        let file = last.open(self.0)?;
        let is_full = file.metadata()?.len() >= FILE_BYTES;
        if is_full { last.next(Timestamp::now()).open(self.0) } else { Ok(file) }
    }

    /// Sends rsyslog the lines that it has not had yet, and deletes the files that the SIEM has.
    /// False if more are waiting.
    pub fn forward(&self, socket: &Path, queue_dirs: &[&Path]) -> io::Result<bool> {
        if !self.0.exists() {
            return Ok(true);
        }
        let (forwarder, files) = (Forwarder::new(self.0), Segment::all(self.0)?);
        let kept = files.into_iter().rfind(|&file| file < forwarder.file());
        kept.unwrap_or_default().delete_before(self.0)?;
        forwarder.send_new_lines(socket, &Queues { dirs: queue_dirs, prefix: "sguard-siem" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_names_the_directory_once() {
        let top = tempfile::tempdir().unwrap();
        let dir = top.path().join("outbox");
        Outbox(&dir).add(b"{}").unwrap();
        // The last file is full, and a directory has the name of the next.
        let last = Segment(99_990_101_000_000);
        last.open(&dir).unwrap().set_len(FILE_BYTES).unwrap();
        std::fs::create_dir(dir.join(last.next(Timestamp::now()).to_string())).unwrap();
        let error = Outbox(&dir).add(b"{}").unwrap_err().to_string();
        assert_eq!(error.matches(dir.to_str().unwrap()).count(), 1, "{error}");
    }
}
