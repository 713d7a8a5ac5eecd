//! Keeps the marks of the running sensitive jobs in line with the queue. By them the plugin gives a
//! job that is submitted from inside another job the same class.
//!
//! The controller's prolog marks each new job, so most of the work is to find the marked jobs that
//! have ended. They are asked about one by one.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use anyhow::Result;
use sguard_daemon::task::repeat;
use sguard_daemon::{FailureLog, IDLE};
use sguard_slurm::{Activity, QueueEntry, comment};
use sguard_state::running::{Mark, SensitiveJob};
use sguard_state::{files, paths};
use sguard_sys::fs::{failed, if_present};
use sguard_types::{ClassName, JobId, SHELL_PARTITION};

use crate::activity::{LastRead, Totals};
use crate::shared::Shared;

/// The least time from a job's start to the first question about it, and between two questions.
const RECHECK: Duration = Duration::from_secs(25);
/// The longest time between two questions. No counter shows the end of a job whose node has failed.
const LONGEST_GAP: Duration = Duration::from_secs(600);
const QUESTIONS_PER_ROUND: usize = 20;
/// A question about one job costs slurmctld about as much as this many jobs in a list.
const JOBS_PER_QUESTION: u64 = 50;
/// The least time between two lists that look for jobs which the prolog has not marked.
const LIST_PERIOD: Duration = Duration::from_secs(20);

/// The controller's prolog takes milliseconds, unless it waits for the directory or for slurmctld.
const LONGEST_PROLOG: Duration = Duration::from_secs(10);

pub fn keep(shared: &Shared) {
    let mut failures = FailureLog::new("marking the running jobs");
    let mut marker = Marker { slurm_uid: shared.slurm_uid, ..Marker::default() };
    repeat(&shared.surveyed.marks, || {
        let Some(survey) = shared.survey() else { return IDLE };
        let policy = shared.common.policy();
        let classes = policy.iter().flat_map(|it| &it.classes).filter(|(_, it)| it.is_inherited());
        let classes = classes.map(|(name, _)| name.clone()).collect();
        failures.check(marker.round(classes, &survey.totals));
        IDLE
    });
}

/// Slurm's last answer about a marked job that was running.
struct Running {
    entry: QueueEntry,
    /// The job's own mark before the question.
    mark: Option<Version>,
    read: LastRead,
}

/// A mark's inode and time. Two are compared only for equality, as the clock can be set.
type Version = (u64, SystemTime);
type Marks = BTreeMap<Mark, Version>;

/// The mark that belongs to one job alone.
struct JobMark {
    uid: u32,
    version: Version,
}

#[derive(Default)]
struct Marker {
    slurm_uid: u32,
    classes: BTreeSet<ClassName>,
    /// As they were at the start of the round, before any question.
    marks: Marks,
    listed: LastRead,
    running: BTreeMap<JobId, Running>,
}

impl Marker {
    fn round(&mut self, classes: BTreeSet<ClassName>, totals: &Totals) -> Result<()> {
        self.marks = marks_on_disk()?;
        if self.classes != classes {
            (self.classes, self.listed) = (classes, LastRead::default());
        }
        let marked = self.marked_jobs();
        // A mark that is newer than the answer belongs to the job's next run.
        self.running.retain(|job, answer| {
            marked.get(job).is_some_and(|now| Some(now.version) == answer.mark)
        });
        let mut due = self.due_jobs(&marked, totals);
        let is_list_cheaper = due.len() > QUESTIONS_PER_ROUND
            && due.len() as u64 * JOBS_PER_QUESTION >= totals.queue_length;
        if is_list_cheaper || self.is_list_due(totals) {
            return self.list_all(totals);
        }
        due.truncate(QUESTIONS_PER_ROUND);
        if due.is_empty() { Ok(()) } else { self.recheck(due, &marked, totals) }
    }

    fn marked_jobs(&self) -> BTreeMap<JobId, JobMark> {
        let of_job = |(mark, &version): (&Mark, _)| {
            mark.job().map(|(uid, job)| (job, JobMark { uid, version }))
        };
        self.marks.iter().filter_map(of_job).collect()
    }

    /// Asks about each of `jobs`, and corrects the marks of those that have ended or moved.
    fn recheck(
        &mut self,
        jobs: Vec<JobId>,
        marked: &BTreeMap<JobId, JobMark>,
        totals: &Totals,
    ) -> Result<()> {
        let mut asked = BTreeSet::from_iter(jobs);
        asked.iter().try_for_each(|&job| self.ask(job, totals))?;

        // A user's jobs share marks, so whether one is still needed depends on the other jobs.
        let users = BTreeSet::from_iter(self.outdated(&asked).values().map(|job| marked[job].uid));
        for (&job, mark) in marked {
            let is_known = asked.contains(&job) || self.running.contains_key(&job);
            if users.contains(&mark.uid) && !is_known {
                self.ask(job, totals)?;
                asked.insert(job);
            }
        }

        // A job's own mark goes last: after an error, only that mark has the job asked about again.
        let mut outdated = Vec::from_iter(self.outdated(&asked).into_keys());
        outdated.sort_by_key(|mark| mark.job().is_some());
        self.correct(&outdated)
    }

    fn is_list_due(&self, totals: &Totals) -> bool {
        let has_crashed = |(mark, (_, set_at)): (&Mark, &Version)| {
            mark.is_of_prolog() && !set_at.elapsed().is_ok_and(|age| age < LONGEST_PROLOG)
        };
        self.listed.differs(|then| then.starts != totals.starts)
            || (self.marks.iter().any(has_crashed) && self.listed.is_older_than(LIST_PERIOD))
            // A prolog on the other controller leaves no trace here.
            || (self.listed.has_missed(&[Activity::JobStarts], totals)
                && self.listed.is_older_than(3 * totals.queue_gap(LIST_PERIOD)))
    }

    /// The jobs that may have ended, those that have waited longest first.
    fn due_jobs(&self, marked: &BTreeMap<JobId, JobMark>, totals: &Totals) -> Vec<JobId> {
        let waited = |(&job, &JobMark { version: (_, set_at), .. })| match self.running.get(&job) {
            Some(Running { read, .. }) => {
                let has_news = read.has_missed(&[Activity::JobEnds], totals);
                read.is_older_than(if has_news { RECHECK } else { LONGEST_GAP })
                    .then(|| (read.age(), job))
            }
            None => {
                // After a step of the clock, a job is asked about early rather than late.
                let age = SystemTime::elapsed(&set_at).unwrap_or(RECHECK);
                (age >= RECHECK).then_some((age, job))
            }
        };
        let due = BTreeSet::from_iter(marked.iter().filter_map(waited));
        due.into_iter().rev().map(|(_, job)| job).collect()
    }

    fn ask(&mut self, job: JobId, totals: &Totals) -> Result<()> {
        let entry = QueueEntry::if_placed(job)?;
        self.running.remove(&job);
        entry.into_iter().for_each(|entry| self.remember(entry, totals));
        Ok(())
    }

    fn remember(&mut self, entry: QueueEntry, totals: &Totals) {
        if entry.class().is_some_and(|class| self.classes.contains(&class)) {
            let mark = self.marks.get(&Mark::of_job(entry.uid, entry.id)).copied();
            self.running.insert(entry.id, Running { entry, mark, read: LastRead::after(totals) });
        }
    }

    fn list_all(&mut self, totals: &Totals) -> Result<()> {
        let jobs = if self.classes.is_empty() { Vec::new() } else { QueueEntry::placed()? };
        self.running.clear();
        jobs.into_iter().for_each(|entry| self.remember(entry, totals));
        let all = BTreeSet::from_iter(self.marks.keys().cloned().chain(self.wanted().into_keys()));
        self.correct(&all)?;
        self.listed = LastRead::after(totals);
        Ok(())
    }

    /// The marks that describe one of the `asked` jobs though it does not need them, with that job.
    fn outdated(&self, asked: &BTreeSet<JobId>) -> BTreeMap<Mark, JobId> {
        let with_job = |mark: &Mark| {
            let job = mark.job().map(|(_, job)| job).or_else(|| mark.read().ok()??.id)?;
            let needs_it = |it: &Running| marks_of(&it.entry).any(|own| own == *mark);
            let is_outdated = asked.contains(&job) && !self.running.get(&job).is_some_and(needs_it);
            is_outdated.then(|| (mark.clone(), job))
        };
        self.marks.keys().filter_map(with_job).collect()
    }

    /// Where jobs share a mark, it describes the one that started last.
    fn wanted(&self) -> BTreeMap<Mark, SensitiveJob> {
        let mut entries = Vec::from_iter(self.running.values().map(|it| &it.entry));
        // The last one gives the mark. Of a user's sessions, a newer one may yet be refused.
        entries.sort_by_key(|entry| match entry.partition == SHELL_PARTITION {
            true => Err(std::cmp::Reverse(entry.started_at)),
            false => Ok(entry.started_at),
        });
        let mut wanted = BTreeMap::new();
        for entry in entries {
            let Some(class) = entry.class() else { continue };
            let (study, account) = (entry.admin_comment.get(comment::STUDY), entry.account.clone());
            let job = SensitiveJob { class, id: Some(entry.id), study, account };
            wanted.extend(marks_of(entry).map(|mark| (mark, job.clone())));
        }
        wanted
    }

    /// Sets or clears each of `marks`, as the running jobs need.
    fn correct<'m>(&self, marks: impl IntoIterator<Item = &'m Mark>) -> Result<()> {
        let mut marks = marks.into_iter().peekable();
        let wanted = marks.peek().map(|_| self.wanted()).unwrap_or_default();
        // The job of a mark that was set during the round may be too new for Slurm's answers.
        let is_new = |mark| {
            version_of(mark).is_ok_and(|now| now.is_some() && now.as_ref() != self.marks.get(mark))
        };
        for mark in marks.filter(|mark| !is_new(*mark)) {
            let old = mark.read().ok().flatten();
            match wanted.get(mark) {
                // The prolog's mark comes from the job's stamp and is more reliable, so it stays.
                Some(job) if old.is_some_and(|it| (&it.class, it.id) == (&job.class, job.id)) => {}
                Some(job) => mark.set(job, Some(self.slurm_uid))?,
                None => mark.clear()?,
            }
        }
        Ok(())
    }
}

fn marks_of(entry: &QueueEntry) -> impl Iterator<Item = Mark> {
    Mark::all(entry.uid, entry.id, &entry.nodes)
}

fn version_of(mark: &Mark) -> io::Result<Option<Version>> {
    if_present(mark.0.symlink_metadata().and_then(|it| Ok((it.ino(), it.modified()?))))
}

fn marks_on_disk() -> io::Result<Marks> {
    let (dir, mut marks) = (Path::new(paths::RUNNING_JOBS), Marks::new());
    files::check_dir(dir)?;
    for entry in fs::read_dir(dir).map_err(failed("list", dir))? {
        let mark = Mark(entry?.path());
        marks.extend(version_of(&mark)?.map(|version| (mark, version)));
    }
    Ok(marks)
}
