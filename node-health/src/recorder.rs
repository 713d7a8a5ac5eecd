//! Puts on record the files that jobs open in the stores whose class asks for that.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};
use std::{fs, io};

use serde_json::json;
use sguard_audit::{Action, Outcome, Record, Spool};
use sguard_confine::file_watch::{self, Open, Opens};
use sguard_daemon::bell::Bell;
use sguard_daemon::{Alarm, IDLE};
use sguard_state::job_record::{self, JobRecord};
use sguard_state::paths;
use sguard_sys::thread::spawn;
use sguard_types::Run;
use sguard_types::text::printable;

/// How often it looks for new jobs while it is watching.
const TURN: Duration = Duration::from_millis(50);
/// The longest that a file waits for its record.
const GATHER: Duration = Duration::from_secs(2);
/// As JSON. With the longest path on top, that still fits a record.
const BATCH_BYTES: usize = 12 << 10;
/// A job that opens more has some recorded twice.
const MOST_REMEMBERED: usize = 900_000;

pub fn start() -> io::Result<()> {
    let (bell, mut alarm) =
        (Bell::default().on(paths::JOB_RECORDS), Alarm::new("recording opened files"));
    let mut recorder = Recorder { opens: None, jobs: BTreeMap::new(), hasher: RandomState::new() };
    spawn("files", move || {
        loop {
            let is_rung = bell.wait(if recorder.opens.is_some() { Duration::ZERO } else { IDLE });
            let has_followed =
                if is_rung || alarm.is_raised() { recorder.follow_jobs() } else { Ok(()) };
            recorder.read_for(TURN, TURN);
            alarm.check(
                has_followed.and(recorder.jobs.values_mut().try_for_each(|job| job.flush(GATHER))),
            );
        }
    })
}

struct Recorder {
    /// `None` while no job needs it, so that other jobs pay nothing.
    opens: Option<Opens>,
    jobs: BTreeMap<Run, Job>,
    hasher: RandomState,
}

struct Job {
    record: JobRecord,
    seen: HashSet<u64>,
    /// By store, and by whether another process could have been the one.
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
        let (stored, answered) = (job_record::list()?, file_watch::answered()?);
        // A job's record goes only after its last process, so all of its events are waiting by now.
        let over = answered.iter().filter(|&&run| stored.iter().all(|it| it.run != run));
        for &run in over {
            self.read_for(Duration::ZERO, GATHER);
            match self.jobs.get_mut(&run) {
                Some(job) => job.flush(Duration::ZERO)?,
                None => record_gap(&file_watch::answered_job(run)?, DOWN)?,
            }
            self.jobs.remove(&run);
            file_watch::forget(run)?;
        }
        let new = Vec::from_iter(stored.iter().filter(|it| !self.jobs.contains_key(&it.run)));
        let new = new.into_iter().filter_map(|it| it.read().ok().flatten());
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

    /// Until no event has come for `wait`, and for `most` at the longest.
    fn read_for(&mut self, wait: Duration, most: Duration) {
        let (Self { opens: Some(opens), jobs, hasher }, started) = (self, Instant::now()) else {
            return;
        };
        while let Some(has_lost) = opens.read(wait, |open| note(jobs, hasher, &open)) {
            if has_lost {
                jobs.values_mut().for_each(|job| job.gap = Some(LOST));
            }
            if started.elapsed() > most {
                break;
            }
        }
    }
}

const DOWN: &str = "sguard-healthd was down for a while";
const LOST: &str = "the kernel dropped some events";

fn record_gap(job: &JobRecord, cause: &str) -> io::Result<()> {
    let message = format!("files may be missing from the records: {cause}");
    let mut record = Record::of_job(job, Action::Files, Outcome::Failure, message)?;
    record.stores = job.watched.iter().take(100).map(|it| it.name.clone()).collect();
    Spool::of_root().append(&record)
}

/// An event names only a process, which may be gone. In doubt, each job that has the store gets it.
fn note(jobs: &mut BTreeMap<Run, Job>, hasher: &RandomState, open: &Open) {
    let has_store = |job: &&mut Job| job.record.watched.iter().any(|it| it.name == open.store);
    let mut suspects = Vec::from_iter(jobs.values_mut().filter(has_store));
    let key = hasher.hash_one((open.store, &open.file, open.is_written));
    if suspects.iter().all(|job| job.seen.contains(&key)) {
        return;
    }
    // A process that may not dump core shows as root's, as a confined job's can.
    let owner =
        fs::metadata(format!("/proc/{}", open.pid)).ok().map(|it| it.uid()).filter(|&uid| uid != 0);
    suspects.retain(|job| owner.is_none_or(|uid| uid == job.record.uid));
    let is_uncertain = suspects.len() > 1 || owner.is_none() && !open.is_hidden_outside_jobs;
    for job in suspects {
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
        let (batch, file) = (
            self.batches.entry((open.store.into(), is_uncertain)).or_default(),
            printable(&open.file, 1500),
        );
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
        while let Some(((store, is_uncertain), Batch { opened, written, .. })) =
            self.batches.pop_first()
        {
            let doubt = if is_uncertain { ", unless another process on the node did" } else { "" };
            let message = format!(
                "opened {} file(s) and wrote {} in store \"{store}\"{doubt}",
                opened.len(),
                written.len()
            );
            let mut record =
                Record::of_job(&self.record, Action::Files, Outcome::Success, message)?;
            let form = self.record.watched.iter().find(|it| it.name == store).map(|it| it.form);
            record.stores = vec![store];
            record.details = Some(json!({
                "count": opened.len() + written.len(), "form": form, "uncertain": is_uncertain,
                "opened": opened, "written": written,
            }));
            Spool::of_root()
                .append(&record)
                .inspect_err(|_| self.gap = Some("the audit log could not be written"))?;
        }
        Ok(())
    }
}
