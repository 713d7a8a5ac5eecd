//! A host's own chain. Only the host's daemon writes it.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, BufWriter, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::link::{Head, Link};
use crate::reader::for_each_line;
use crate::{Action, MAX_LINE_BYTES, MAX_RECORD_BYTES, Outcome, Record, at, forward, spool};

#[derive(Debug)]
pub struct Chain {
    host: String,
    dir: PathBuf,
}

impl Chain {
    pub fn new(local_dir: &Path, host: &str) -> Self {
        Self { host: host.to_owned(), dir: local_dir.join(host) }
    }

    fn path(&self) -> PathBuf {
        self.dir.join("audit.jsonl")
    }

    fn position_file(&self) -> PathBuf {
        self.dir.join("forwarded")
    }

    /// The lock lets a controller that is also a node run both daemons.
    fn open_locked(&self) -> io::Result<File> {
        let path = self.path();
        let open =
            || OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(&path);
        let file = open().or_else(|_| {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.dir).and_then(|()| open())
        });
        file.and_then(|file| file.lock().map(|()| file)).map_err(at(&path))
    }

    /// Moves every record in the spool onto the chain, once, even across a crash.
    pub fn collect(&self, spool_dir: &Path) -> io::Result<()> {
        self.collect_and(spool_dir, |_| {})
    }

    /// [`Self::collect`], showing each record to `see`.
    pub fn collect_and(&self, spool_dir: &Path, mut see: impl FnMut(&Record)) -> io::Result<()> {
        let chain = self.open_locked()?;
        spool::drain(spool_dir, |it| self.append(&chain, it, &mut see).map_err(at(&self.path())))
    }

    /// Sends rsyslog the lines that it has not had yet.
    pub fn forward(&self, socket: &Path) -> io::Result<()> {
        forward::send_new_lines(&self.open_locked()?, &self.position_file(), socket)
    }

    fn append(
        &self,
        chain: &File,
        mut batch: &File,
        mut see: impl FnMut(&Record),
    ) -> io::Result<()> {
        let last = last_link(chain)?;
        let mut head = last.as_ref().map_or_else(Head::default, Link::head);

        // After a crash the batch comes again, and the chain ends with one of its records.
        let mut chained_through = 0;
        for_each_line(batch, |number, line| {
            if last.as_ref().is_some_and(|last| id_of(line) == last.id) {
                chained_through = number;
            }
            Ok(())
        })?;
        batch.rewind()?;

        let mut writer = BufWriter::new(chain);
        for_each_line(batch, |number, line| match parse(line) {
            _ if number <= chained_through => Ok(()),
            Some(record) => {
                writer.write_all(&head.extend(&self.host, line)).inspect(|()| see(&record))
            }
            None => writer.write_all(&head.extend(&self.host, &damaged(line)?)),
        })?;
        writer.flush()?;
        chain.sync_data()?;
        if last.is_none() {
            File::open(&self.dir)?.sync_all()?;
        }
        Ok(())
    }
}

fn parse(line: &[u8]) -> Option<Record> {
    let fits = line.starts_with(b"{") && line.len() <= MAX_RECORD_BYTES;
    fits.then(|| serde_json::from_slice(line).ok())?
}

/// A damaged line is known by its content.
fn id_of(line: &[u8]) -> String {
    let of_content = || hex::encode(ring::digest::digest(&ring::digest::SHA256, line));
    parse(line).map_or_else(of_content, |record| record.id)
}

fn damaged(line: &[u8]) -> io::Result<Vec<u8>> {
    let message =
        format!("{} bytes in the spool were no whole record; was the disk full?", line.len());
    let record =
        Record { id: id_of(line), ..Record::new(Action::Damaged, Outcome::Failure, message)? };
    Ok(serde_json::to_vec(&record)?)
}

/// Also cuts off a line that a crash left unfinished: its record is still in the spool.
fn last_link(chain: &File) -> io::Result<Option<Link>> {
    let length = chain.metadata()?.len();
    let start = length.saturating_sub(4 * MAX_LINE_BYTES as u64);
    let mut tail = vec![0; (length - start) as usize];
    chain.read_exact_at(&mut tail, start)?;
    let whole = tail.iter().rposition(|&byte| byte == b'\n').map_or(0, |newline| newline + 1);
    let last = tail[..whole].rsplit(|&byte| byte == b'\n').find_map(Link::check);
    if last.is_none() && (start > 0 || whole > 0) {
        return Err(io::Error::other(
            "no intact record near its end; restore it from the central copy",
        ));
    }
    if whole < tail.len() {
        chain.set_len(start + whole as u64)?;
    }
    Ok(last)
}
