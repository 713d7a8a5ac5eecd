//! A host's own chain: the spool's records, numbered, hashed, signed and synced.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use sguard_audit::event::{Checkpoint, Lost};
use sguard_audit::spool::{self, MAX_RECORD_BYTES};
use sguard_audit::{Event, MemorySpool, Outcome, Record};
use sguard_policy::AuditSettings;
use sguard_state::files::Replace;
use sguard_sys::fs::{at_path, if_present};
use sguard_sys::trusted::Owners;
use sguard_types::text::counted;

use crate::forward::{Forwarder, Progress, Queues};
use crate::link::{Head, Link};
use crate::reader::for_each_line;
use crate::times::latest_in;
use crate::{MAX_LINE_BYTES, Segment, Signer, invalid_data};

/// Small enough that `verify` remembers a whole file, and so can compare a second delivery of it.
const FILE_BYTES: u64 = 64 << 20;
const FILE_AGE: SignedDuration = SignedDuration::from_hours(30 * 24);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rotate {
    IfDue,
    File,
    FileAndKey,
}

#[derive(Debug)]
pub struct Chain {
    host: String,
    dir: PathBuf,
    key_file: PathBuf,
    /// Its length is the number of records that a reboot would take.
    at_risk_file: PathBuf,
    /// Exists while the spool has a batch that is chained and cannot be deleted. It holds the id of
    /// that batch's last record, so that the batch is not chained again.
    chained_file: PathBuf,
}

impl Chain {
    /// The key lies beside `local_dir`, so that a copy of the log does not take it along.
    pub fn new(local_dir: &Path, host: &str) -> Self {
        let key_file = local_dir.with_extension("key");
        let at_risk_file = local_dir.with_extension("at-risk");
        let chained_file = local_dir.with_extension("chained");
        let dir = local_dir.join(host);
        Self { host: host.to_owned(), dir, key_file, at_risk_file, chained_file }
    }

    /// Lets the command, and both daemons on a controller that is also a node, work side by side.
    fn lock(&self) -> io::Result<File> {
        let dir = File::open(&self.dir).or_else(|_| {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
            File::open(&self.dir)
        });
        let dir = dir.and_then(|dir| Owners::US.check(&self.dir).map(|()| dir));
        dir.and_then(|dir| dir.lock().map(|()| dir)).map_err(at_path(&self.dir))
    }

    /// The chain is locked for as long as the result is kept.
    pub fn open(&self, now: Timestamp) -> io::Result<OpenChain<'_>> {
        let (lock, dir) = (self.lock()?, &self.dir);
        let mut segments = Segment::all(dir)?;
        let segment = segments.pop().unwrap_or(Segment::at(now));
        let file = segment.open(dir)?;
        let last_line_of = |file: &File| last_line(file).map_err(at_path(dir));
        let (mut line, mut previous) = (last_line_of(&file)?, None);
        let is_empty = line.is_none();
        if is_empty {
            lock.sync_all()?;
            previous = segments.pop();
            line = previous.map_or(Ok(None), |it| last_line_of(&it.open(dir)?))?;
        }
        let link = line.as_deref().and_then(Link::check);

        // A chain that begins anew gets a new key, so that an admin has to acknowledge that.
        let fits = |key: &Signer| {
            let since = key.public.since;
            key.public.host == self.host && (since == segment || link.is_some() && since < segment)
        };
        let signer = match Signer::load(&self.key_file)? {
            Some(signer) if fits(&signer) => signer,
            old if is_empty => Signer::create(&self.key_file, &self.host, segment, old.as_ref())?,
            old => {
                let next = segment.next(now);
                next.open(dir).and_then(|_| lock.sync_all())?;
                Signer::create(&self.key_file, &self.host, next, old.as_ref())?;
                drop(lock);
                return self.open(now);
            }
        };
        let last = line.as_deref().and_then(|line| serde_json::from_slice::<Record>(line).ok());
        let last = last.map(|record| (record.id, record.time));
        let head = link.map(|it| it.head).unwrap_or_default();
        let mut open = OpenChain { chain: self, lock, now, signer, segment, file, head, last };
        if is_empty {
            open.begin_file(previous, Segment::default())?;
        } else if !link.is_some_and(|it| it.seal.is_by(&open.signer.public)) {
            // `verify` checks each file's last signature. Going on in this file would cover a forgery.
            open.rotate(false, None)?;
        }
        Ok(open)
    }

    /// Notes on the disk how many records are only in `memory`, which needs no free block.
    /// After a reboot, it first counts those of the last note as lost.
    pub fn guard_against_reboot(&self, memory: &MemorySpool) -> io::Result<()> {
        let (_lock, path) = (self.lock()?, &self.at_risk_file);
        let noted = self.noted_at_risk()?;
        memory.prepare(noted.unwrap_or(0))?;
        let at_risk = memory.at_risk()?;
        if noted == Some(at_risk) {
            return Ok(());
        }
        let note = |file: File| {
            file.set_len(at_risk)?;
            // A number that is only in the kernel's cache must not pass for one on the disk.
            file.sync_all().inspect_err(|_| drop(file.set_len(noted.unwrap_or(0))))
        };
        let file = Owners::US.place_of(path).and_then(|(dir, name)| dir.open_or_create(name));
        file.and_then(note).map_err(at_path(path))
    }

    /// The number that [`Self::guard_against_reboot`] has last noted, in this boot or an earlier one.
    pub fn noted_at_risk(&self) -> io::Result<Option<u64>> {
        let found = if_present(self.at_risk_file.metadata()).map_err(at_path(&self.at_risk_file));
        Ok(found?.map(|it| it.len()))
    }

    fn noted_as_chained(&self) -> io::Result<Option<String>> {
        if_present(fs::read_to_string(&self.chained_file)).map_err(at_path(&self.chained_file))
    }

    fn note_as_chained(&self, id: Option<String>) -> io::Result<()> {
        let path = &self.chained_file;
        match id {
            _ if id == self.noted_as_chained()? => Ok(()),
            Some(id) => Replace::DURABLE.write(path, id.as_bytes()),
            None => fs::remove_file(path).map_err(at_path(path)),
        }
    }

    pub fn progress(&self) -> Progress {
        Forwarder::new(&self.dir).progress()
    }

    /// Sends rsyslog the lines that it has not had yet. False if more are waiting.
    pub fn forward(&self, socket: &Path, queue_dirs: &[&Path]) -> io::Result<bool> {
        let _lock = self.lock()?;
        let queues = Queues { dirs: queue_dirs, prefix: "sguard-audit" };
        Forwarder::new(&self.dir).send_new_lines(socket, &queues)
    }
}

pub struct OpenChain<'c> {
    chain: &'c Chain,
    lock: File,
    now: Timestamp,
    pub signer: Signer,
    segment: Segment,
    file: File,
    head: Head,
    /// The id and the time of the last record.
    last: Option<(String, Timestamp)>,
}

impl OpenChain<'_> {
    /// Moves every record in the spool onto the chain, once, even across a crash, and shows it to `see`.
    pub fn collect(&mut self, spool_dir: &Path, mut see: impl FnMut(&Record)) -> io::Result<()> {
        spool::drain(spool_dir, |batch| self.append(batch, &mut see).map(drop))
    }

    /// Does what [`Self::collect`] does for both of a host's spools, and records what was lost.
    pub fn collect_with_memory(
        &mut self,
        spool_dir: &Path,
        memory: &MemorySpool,
        mut see: impl FnMut(&Record),
    ) -> io::Result<()> {
        self.finish_batch(memory.dir(), &mut see)?;
        // A spool on a read-only disk must not hold up the records in memory.
        let mut end_of_batch = None;
        let from_disk = spool::drain(spool_dir, |batch| {
            let appended = self.append(batch, &mut see);
            end_of_batch = appended.as_ref().ok().cloned();
            appended.map(drop)
        });
        if from_disk.is_ok() || !spool::is_unfinished(spool_dir) {
            self.chain.note_as_chained(None)?;
        } else if end_of_batch.is_some() {
            self.chain.note_as_chained(end_of_batch)?;
        } else {
            // The batch may be half chained, and then no other record may come before its rest.
            return from_disk;
        }
        self.collect(memory.dir(), &mut see)?;
        memory.report_loss(|count| {
            let message = format!("lost {} that the disk did not take", counted(count, "record"));
            self.add_own(Record::new(Event::Lost(Lost { count }), Outcome::Failure, message)?)
        })?;
        from_disk
    }

    /// Chains only the batch that a crash has left half done. That must precede any other record,
    /// as the place to continue from is found by the id of the last record.
    pub fn finish_batch(&mut self, spool_dir: &Path, see: impl FnMut(&Record)) -> io::Result<()> {
        spool::finish(spool_dir, |batch| self.append(batch, see).map(drop))
    }

    /// Begins a new file when due, deletes those past retention, and shows that the host is alive.
    pub fn keep_up(&mut self, settings: &AuditSettings, rotate: Rotate) -> io::Result<()> {
        let is_due = self.file.metadata()?.len() >= FILE_BYTES
            || self.segment < Segment::at(self.now - FILE_AGE);
        if is_due || rotate != Rotate::IfDue {
            return self.rotate(rotate == Rotate::FileAndKey, settings.retention());
        }
        let is_recent = |time| self.now.duration_since(time).abs() < settings.heartbeat();
        match self.last {
            Some((_, time)) if is_recent(time) => Ok(()),
            _ => self.checkpoint("nothing has happened".into(), None),
        }
    }

    pub fn file(&self) -> PathBuf {
        self.chain.dir.join(self.segment.to_string())
    }

    fn rotate(&mut self, has_new_key: bool, retention: Option<SignedDuration>) -> io::Result<()> {
        let Chain { host, dir, key_file, .. } = self.chain;
        let (all, previous_file) = (Segment::all(dir)?, Some(self.segment));
        let kept_from = retention.map(|time| Segment::oldest_since(&all, self.now - time));
        let kept_from = kept_from.unwrap_or_default();
        self.segment = self.segment.next(self.now);
        self.file = self.segment.open(dir)?;
        self.lock.sync_all()?;
        if has_new_key {
            self.signer = Signer::create(key_file, host, self.segment, Some(&self.signer))?;
        }
        self.begin_file(previous_file, kept_from)?;
        kept_from.min(Forwarder::new(dir).file()).delete_before(dir).map(drop)
    }

    fn begin_file(&mut self, previous: Option<Segment>, kept_from: Segment) -> io::Result<()> {
        let mut message = format!("{} begins", self.segment);
        if self.signer.public.since == self.segment {
            message += ", under a new key";
        }
        if kept_from != Segment::default() {
            message += &format!("; files before {kept_from} are past their retention");
        }
        let (previous_file, kept_from) = (previous.map(|file| file.0), kept_from.0);
        let previous_latest =
            previous.and_then(|file| latest_in(&self.chain.dir.join(file.to_string())));
        let details = Checkpoint::FileBegins { previous_file, previous_latest, kept_from };
        self.checkpoint(message, Some(details))
    }

    fn checkpoint(&mut self, message: String, details: Option<Checkpoint>) -> io::Result<()> {
        self.add_own(Record::new(Event::Checkpoint(details), Outcome::Success, message)?)
    }

    /// Chains a record that comes from no spool.
    fn add_own(&mut self, mut record: Record) -> io::Result<()> {
        record.time = self.now;
        let text = serde_json::to_vec(&record)?;
        let line = self.head.extend(&self.signer, self.segment, &text);
        let written = self.file.write_all(&line).and_then(|()| self.file.sync_data());
        written.map_err(at_path(&self.file()))?;
        // The last id is kept, as it shows where an unfinished batch has to continue.
        self.last = Some((self.last.take().unwrap_or_default().0, self.now));
        Ok(())
    }

    /// Chains the records of `batch` that are not in the chain yet. Gives the id of its last one.
    fn append(&mut self, mut batch: &File, see: impl FnMut(&Record)) -> io::Result<String> {
        // A batch comes again after a crash, and the chain then ends with one of its records.
        // It also comes again if it could not be deleted.
        let chained_ids =
            [self.last.as_ref().map(|(id, _)| id.clone()), self.chain.noted_as_chained()?];
        let (mut chained_through, mut id) = (0, String::new());
        for_each_line(batch, |line| {
            id = id_of(line.text);
            if chained_ids.iter().flatten().any(|chained| *chained == id) {
                chained_through = line.number;
            }
            Ok(())
        })?;
        batch.rewind()?;
        self.append_after(chained_through, batch, see).map_err(at_path(&self.file()))?;
        Ok(id)
    }

    fn append_after(
        &mut self,
        chained_through: u64,
        batch: &File,
        mut see: impl FnMut(&Record),
    ) -> io::Result<()> {
        for_each_line(batch, |line| {
            if line.number <= chained_through {
                return Ok(());
            }
            let (record, text) = match parse(line.text) {
                Some(record) => (record, line.text.to_vec()),
                None => damaged(line.text)?,
            };
            // Unbuffered, so that `see` gets no record that a full disk makes come again.
            self.file.write_all(&self.head.extend(&self.signer, self.segment, &text))?;
            see(&record);
            self.last = Some((record.id, record.time));
            Ok(())
        })?;
        self.file.sync_data()
    }
}

fn parse(line: &[u8]) -> Option<Record> {
    let fits = line.starts_with(b"{") && line.len() <= MAX_RECORD_BYTES;
    fits.then(|| serde_json::from_slice(line).ok())?
}

/// A damaged line has no id, so its hash serves as one.
fn id_of(line: &[u8]) -> String {
    let of_content = || hex::encode(ring::digest::digest(&ring::digest::SHA256, line));
    parse(line).map_or_else(of_content, |record| record.id)
}

/// The record that stands in for a damaged line, and its text.
fn damaged(line: &[u8]) -> io::Result<(Record, Vec<u8>)> {
    let message =
        format!("{} bytes in the spool were no whole record; was the disk full?", line.len());
    let mut record = Record::new(Event::Damaged, Outcome::Failure, message)?;
    record.id = id_of(line);
    Ok(serde_json::to_vec(&record).map(|text| (record, text))?)
}

/// The last intact line. Also cuts off one that a crash has torn; its record is still in the spool.
fn last_line(file: &File) -> io::Result<Option<Vec<u8>>> {
    let length = file.metadata()?.len();
    let start = length.saturating_sub(4 * MAX_LINE_BYTES as u64);
    let mut tail = vec![0; (length - start) as usize];
    file.read_exact_at(&mut tail, start)?;
    let whole = tail.iter().rposition(|&byte| byte == b'\n').map_or(0, |newline| newline + 1);
    let last = tail[..whole].rsplit(|&byte| byte == b'\n').find(|line| Link::check(line).is_some());
    if last.is_none() && (start > 0 || whole > 0) {
        let problem = "no intact record near its end; restore it from the central copy";
        return Err(invalid_data(problem));
    }
    if whole < tail.len() {
        file.set_len(start + whole as u64)?;
    }
    Ok(last.map(<[u8]>::to_vec))
}
