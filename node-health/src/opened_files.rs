//! Writes audit records of the files that jobs open, for the stores whose class asks for them.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};
use std::{fs, io};

use sguard_audit::event::Files;
use sguard_audit::{Event, Outcome, Record, Spool};
use sguard_confine::file_watch::{self, Open, Opens};
use sguard_daemon::{FailureLog, IDLE, Wakeup};
use sguard_state::job_record::{JobRecord, RecordDir};
use sguard_state::paths;
use sguard_types::Run;
use sguard_types::text::{counted, printable};

/// How long fanotify is read between two looks for new jobs.
const READ_SLICE: Duration = Duration::from_millis(50);
/// The longest time from a file's opening to its audit record.
const FLUSH_AFTER: Duration = Duration::from_secs(2);
/// A batch of paths is written at this size as JSON. One more path still fits an audit record.
const BATCH_BYTES: usize = 12 << 10;
/// Of each end of a path.
const KEPT_CHARS: usize = 750;
/// Bounds the memory for each job. If a job opens more files, some are recorded twice.
const MOST_REMEMBERED: usize = 900_000;

pub fn record() {
    // A prolog waits for this task's answer, so there is no delay.
    let on = |path| Wakeup::default().with_delay(Duration::ZERO).on(path);
    let (requested, jobs_changed) = (on(paths::FILE_WATCH_REQUEST), on(paths::JOB_RECORDS));
    let mut failures = FailureLog::new("recording opened files");
    let mut recorder = Recorder { opens: None, jobs: BTreeMap::new(), hasher: RandomState::new() };
    loop {
        // While no job is watched, the start and end of other jobs cost this task nothing.
        let wakeup = if recorder.jobs.is_empty() { &requested } else { &jobs_changed };
        let is_reading = recorder.opens.is_some();
        let is_woken = wakeup.wait(if is_reading { Duration::ZERO } else { IDLE });
        // An idle recorder also looks by itself, in case a request was lost.
        let is_due = is_woken || !is_reading || failures.is_failing();
        let followed = if is_due { recorder.follow_jobs() } else { Ok(()) };
        let started = Instant::now();
        while recorder.read(READ_SLICE) > 0 && started.elapsed() < READ_SLICE {}
        let flushed = recorder.jobs.values_mut().try_for_each(|job| job.flush(FLUSH_AFTER));
        failures.check(followed.and(flushed));
    }
}

struct Recorder {
    /// `None` while no job needs fanotify, which slows every open on the file system.
    opens: Option<Opens>,
    jobs: BTreeMap<Run, Job>,
    hasher: RandomState,
}

struct Job {
    record: JobRecord,
    /// Hashes of the opens that are already recorded or in a batch.
    seen: HashSet<u64>,
    /// By store, and by whether a process outside the job could have opened the files.
    batches: BTreeMap<(String, bool), Batch>,
    /// Why some files may be missing.
    gap: Option<&'static str>,
    flushed_at: Instant,
}

#[derive(Default)]
struct Batch {
    opened: Vec<String>,
    written: Vec<String>,
    bytes: usize,
}

impl Recorder {
    fn follow_jobs(&mut self) -> io::Result<()> {
        let dir = RecordDir::open()?;
        let (stored, answered) = (dir.list()?, file_watch::answered()?);
        // A job record is removed only after the job's last process, so all its events are queued.
        let over = answered.iter().filter(|&&run| stored.iter().all(|it| it.run != run));
        for &run in over {
            self.read_queued()?;
            match self.jobs.get_mut(&run) {
                Some(job) => job.flush(Duration::ZERO)?,
                None => record_gap(&file_watch::answered_job(run)?, DOWN)?,
            }
            self.jobs.remove(&run);
            file_watch::forget(run)?;
        }
        let new = Vec::from_iter(stored.iter().filter(|it| !self.jobs.contains_key(&it.run)));
        let new = new.into_iter().filter_map(|&it| dir.read(it).ok().flatten());
        for record in new.filter(|record| !record.watched.is_empty()) {
            let (run, watching) = (record.run, self.watch(&record));
            let gap = answered.contains(&run).then_some(DOWN);
            file_watch::answer(&record, &watching)?;
            let (seen, batches) = Default::default();
            self.jobs.insert(run, Job { record, seen, batches, gap, flushed_at: Instant::now() });
        }
        self.opens.take_if(|_| self.jobs.is_empty());
        Ok(())
    }

    fn watch(&mut self, job: &JobRecord) -> io::Result<()> {
        let opens = self.opens.take().map_or_else(Opens::new, Ok)?;
        self.opens.insert(opens).watch(&job.watched)
    }

    /// Reads every event that is waiting, however long that takes, but none that comes later.
    fn read_queued(&mut self) -> io::Result<()> {
        let mut left = self.opens.as_ref().map_or(Ok(0), Opens::queued)?;
        while left > 0
            && let count @ 1.. = self.read(Duration::ZERO)
        {
            left = left.saturating_sub(count);
        }
        Ok(())
    }

    /// Waits up to `most` for a batch of events, and gives their number.
    fn read(&mut self, most: Duration) -> usize {
        let Self { opens: Some(opens), jobs, hasher } = self else { return 0 };
        let (count, has_lost) = opens.read(most, |open| attribute(jobs, hasher, &open));
        if has_lost {
            jobs.values_mut().for_each(|job| job.gap = Some(LOST));
        }
        count
    }
}

const DOWN: &str = "sguard-healthd was down for a while";
const LOST: &str = "the kernel dropped some events";
const UNWRITTEN: &str = "the audit log could not be written";

fn record_gap(job: &JobRecord, cause: &str) -> io::Result<()> {
    let message = format!("files may be missing from the records: {cause}");
    let mut record = Record::of_job(job, Event::Files(None), Outcome::Failure, message)?;
    record.stores = job.watched.iter().take(100).map(|it| it.name.clone()).collect();
    Spool::of_root().append(&record)
}

/// Finds the job that opened a file. An event names only a process, which may have ended. When in
/// doubt, the file is recorded for every job that has the store.
fn attribute(jobs: &mut BTreeMap<Run, Job>, hasher: &RandomState, open: &Open) {
    let has_store = |job: &&mut Job| job.record.watched.iter().any(|it| it.name == open.store);
    let mut candidates = Vec::from_iter(jobs.values_mut().filter(has_store));
    let key = hasher.hash_one((open.store, &open.file, open.is_written));
    if candidates.iter().all(|job| job.seen.contains(&key)) {
        return;
    }
    // /proc shows a non-dumpable process as root's, and a confined job's processes can be such.
    let owner =
        fs::metadata(format!("/proc/{}", open.pid)).ok().map(|it| it.uid()).filter(|&uid| uid != 0);
    candidates.retain(|job| owner.is_none_or(|uid| uid == job.record.uid));
    let is_uncertain = candidates.len() > 1 || owner.is_none() && !open.is_hidden_outside_jobs;
    for job in candidates {
        if job.seen.len() == MOST_REMEMBERED {
            job.seen.clear();
        }
        if job.seen.insert(key) {
            job.add(open, is_uncertain);
        }
    }
}

impl Job {
    fn add(&mut self, open: &Open, is_uncertain: bool) {
        let batch = self.batches.entry((open.store.into(), is_uncertain)).or_default();
        // A long path loses its middle, as its end names the file.
        let end = open.file.char_indices().nth_back(KEPT_CHARS - 1).map_or(0, |(at, _)| at);
        let (start, end) = open.file.split_at(end);
        let file = printable(start, KEPT_CHARS) + &printable(end, KEPT_CHARS);
        batch.bytes += file.len() + file.matches(['"', '\\']).count() + 3;
        if open.is_written { &mut batch.written } else { &mut batch.opened }.push(file);
        if batch.bytes > BATCH_BYTES {
            let _ = self.write_batches();
        }
    }

    fn flush(&mut self, if_older_than: Duration) -> io::Result<()> {
        if self.flushed_at.elapsed() < if_older_than {
            return Ok(());
        }
        self.flushed_at = Instant::now();
        self.write_batches()?;
        self.gap.map_or(Ok(()), |cause| record_gap(&self.record, cause))?;
        self.gap = None;
        Ok(())
    }

    fn write_batches(&mut self) -> io::Result<()> {
        while let Some(((store, uncertain), batch)) = self.batches.pop_first() {
            let Batch { opened, written, .. } = batch;
            let (files, writes) = (counted(opened.len(), "file"), written.len());
            let doubt = if uncertain { ", unless another process on the node did" } else { "" };
            let message = format!("opened {files} and wrote {writes} in store \"{store}\"{doubt}");
            let form = self.record.watched.iter().find(|it| it.name == store).map(|it| it.form);
            let count = (opened.len() + written.len()) as u64;
            let event = Event::Files(Some(Files { count, form, uncertain, opened, written }));
            let mut record = Record::of_job(&self.record, event, Outcome::Success, message)?;
            record.stores = vec![store];
            Spool::of_root().append(&record).inspect_err(|_| self.gap = Some(UNWRITTEN))?;
        }
        Ok(())
    }
}
