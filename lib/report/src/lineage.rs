//! What could have fed a store or an export: back from it through each job that could write there,
//! to the stores that the job could read while it ran, and so on.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, HashSet};
use std::io;
use std::rc::Rc;

use jiff::Timestamp;
use serde::Serialize;
use sguard_audit::{Event, Outcome, admin, event};
use sguard_types::text::{counted, printable};

use crate::jobs::{RunId, shared};
use crate::line::Line;

pub enum Subject {
    Store(String),
    Export(String),
    /// An exported file's SHA-256.
    File(String),
}

#[derive(Serialize)]
pub struct Lineage {
    pub version: u32,
    pub subject: String,
    pub stores: Vec<Reached>,
    pub ingests: Vec<Ingest>,
    pub exports: Vec<Export>,
    /// How many of the jobs each user ran.
    pub users: BTreeMap<String, u64>,
    pub jobs: Vec<Job>,
    pub log_verified: bool,
    /// What the log cannot show.
    pub limits: Vec<String>,
}

/// A store that could have contributed.
#[derive(Serialize)]
pub struct Reached {
    pub store: String,
    /// What came into the store after this time cannot have contributed. `None` means up to now.
    pub until: Option<Timestamp>,
}

#[derive(Serialize)]
pub struct Ingest {
    pub id: String,
    pub store: String,
    pub time: Timestamp,
    pub user: String,
    pub origin: String,
    pub from_stores: Vec<String>,
    /// `None` if the ingest was killed, or is still running.
    pub ended: Option<Timestamp>,
}

#[derive(Serialize)]
pub struct Export {
    pub id: String,
    pub store: String,
    pub to_store: Option<String>,
    pub asked_by: String,
    pub approved_by: String,
    /// When its files were fixed.
    pub as_of: Timestamp,
    pub approved_at: Timestamp,
    #[serde(skip)]
    is_subject: bool,
}

/// The fields that are the same for many jobs, which share one copy to save memory.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Access {
    pub user: String,
    pub class: Option<String>,
    pub stores: BTreeSet<String>,
    pub writable: BTreeSet<String>,
    pub confined: bool,
}

#[derive(Default, Serialize)]
pub struct Job {
    pub job: u32,
    pub restart: u32,
    pub started: Timestamp,
    /// `None` unless each of the job's nodes has recorded its end.
    pub ended: Option<Timestamp>,
    #[serde(flatten)]
    pub access: Rc<Access>,
    /// How many of the job's nodes have not recorded its end.
    #[serde(skip)]
    open: i32,
}

pub struct Tracer {
    subject: Subject,
    runs: HashMap<RunId, Job>,
    shared: HashSet<Rc<Access>>,
    ingests: Vec<Ingest>,
    exports: Vec<Export>,
    first_time: Timestamp,
    last_time: Timestamp,
    unreadable: u64,
}

/// Stores that are yet to be followed, the one with the latest time first.
type Waiting<'t> = BinaryHeap<(Timestamp, &'t str)>;

impl Tracer {
    pub fn new(subject: Subject) -> Self {
        let (runs, shared, ingests, exports) = Default::default();
        let (first_time, last_time) = (Timestamp::MAX, Timestamp::MIN);
        Self { subject, runs, shared, ingests, exports, first_time, last_time, unreadable: 0 }
    }

    pub fn see(&mut self, text: &[u8]) {
        let Some(line) = Line::parse(text) else { return self.unreadable += 1 };
        self.first_time = self.first_time.min(line.time);
        self.last_time = self.last_time.max(line.time);
        let store = || line.stores().next().unwrap_or_default();
        match &line.event {
            Event::Other => self.unreadable += 1,
            Event::Ingest(event::Ingest::End { source, .. }) => {
                if let Some(ingest) = self.ingests.iter_mut().rfind(|it| it.id == source.subject) {
                    ingest.ended = Some(line.time);
                }
            }
            _ if !line.is_success() => {}
            Event::Start(_) | Event::Stores(_) => self.start(&line),
            Event::Wipe(_) | Event::End(_) => {
                if let Some(job) = RunId::of(&line).and_then(|id| self.runs.get_mut(&id)) {
                    (job.open, job.ended) = (job.open - 1, job.ended.max(Some(line.time)));
                }
            }
            Event::Ingest(event::Ingest::Begin(source)) => self.ingests.push(Ingest {
                id: source.subject.clone(),
                store: store(),
                time: line.time,
                user: line.user().to_owned(),
                origin: source.origin.clone(),
                from_stores: source.from_stores.clone(),
                ended: None,
            }),
            Event::Export(event::Export::Approve(export)) => self.exports.push(Export {
                is_subject: match &self.subject {
                    Subject::Store(_) => false,
                    Subject::Export(id) => export.subject == *id,
                    Subject::File(sum) => export.checksums.contains(sum),
                },
                id: export.subject.clone(),
                store: store(),
                to_store: export.to_store.clone(),
                asked_by: export.asked_by.clone(),
                approved_by: export.approved_by.clone().unwrap_or_default(),
                as_of: export.as_of,
                approved_at: line.time,
            }),
            _ => {}
        }
    }

    fn start(&mut self, line: &Line) {
        let (readable, writable) = line.store_access();
        let Some(id) = RunId::of(line).filter(|_| !readable.is_empty()) else { return };
        let new = || Job { job: id.job, restart: id.restart, started: line.time, ..Job::default() };
        let job = self.runs.entry(id).or_insert_with(new);
        let mut access = Access::clone(&job.access);
        access.stores.extend(readable);
        access.writable.extend(writable);
        if let Event::Start(start) = &line.event {
            access.user = line.user().to_owned();
            access.class = line.class.as_deref().map(String::from);
            access.confined = start.protections.as_ref().is_some_and(|it| it.confine);
            (job.open, job.started) = (job.open + 1, job.started.min(line.time));
        }
        job.access = shared(&mut self.shared, &access);
    }

    /// The subject's name, and each store that it comes from directly, with the time.
    fn origins(&self) -> Result<(String, Waiting<'_>), String> {
        let exports = self.exports.iter().filter(|it| it.is_subject);
        let mut found = BinaryHeap::from_iter(exports.map(|it| (it.as_of, it.store.as_str())));
        let (subject, if_unknown) = match &self.subject {
            Subject::Store(name) => {
                let has_it = |it: &Export| it.store == *name || it.to_store.as_ref() == Some(name);
                let is_known = self.shared.iter().any(|it| it.stores.contains(name))
                    || self.ingests.iter().any(|it| it.store == *name)
                    || self.exports.iter().any(has_it);
                found.extend(is_known.then_some((Timestamp::MAX, name.as_str())));
                let store = format!("store \"{name}\"");
                (store.clone(), format!("the log has no job, ingest or export of a {store}"))
            }
            Subject::Export(id) => (
                format!("export {id}"),
                format!(
                    "the log has no approval of export {id}; a new one takes a few seconds to arrive"
                ),
            ),
            Subject::File(sum) => (
                format!("the file {sum}"),
                "no approved export has that checksum among those of its 100 largest files".into(),
            ),
        };
        if found.is_empty() { Err(if_unknown) } else { Ok((subject, found)) }
    }

    /// Each store that contributed, with the latest time up to which it did. Times only fall along
    /// a path, so the first time found for a store is its latest.
    fn reach<'t>(&'t self, mut waiting: Waiting<'t>) -> BTreeMap<String, Timestamp> {
        let (mut writers, mut reached) = (HashMap::<&str, Vec<&Job>>::new(), BTreeMap::new());
        for job in self.runs.values() {
            job.access.writable.iter().for_each(|it| writers.entry(it).or_default().push(job));
        }
        while let Some((until, store)) = waiting.pop() {
            if reached.contains_key(store) {
                continue;
            }
            reached.insert(store.to_owned(), until);
            let mut inputs = HashMap::<&str, Timestamp>::new();
            for job in writers.get(store).into_iter().flatten().filter(|job| job.started <= until) {
                let read_until = job.ended.map_or(until, |end| end.min(until));
                for input in &job.access.stores {
                    let latest = inputs.entry(input).or_insert(read_until);
                    *latest = read_until.max(*latest);
                }
            }
            waiting.extend(inputs.into_iter().map(|(store, until)| (until, store)));
            let into_store = self.exports.iter().filter(|it| it.to_store.as_deref() == Some(store));
            let arrivals = into_store.filter(|it| it.approved_at <= until);
            waiting.extend(arrivals.map(|it| (it.as_of, it.store.as_str())));
            for ingest in self.ingests.iter().filter(|it| it.store == store && it.time <= until) {
                let read_until = ingest.ended.map_or(until, |end| end.min(until));
                waiting.extend(ingest.from_stores.iter().map(|from| (read_until, from.as_str())));
            }
        }
        reached
    }

    pub fn finish(mut self, log_verified: bool) -> Result<Lineage, String> {
        self.runs.values_mut().filter(|job| job.open > 0).for_each(|job| job.ended = None);
        let (subject, origins) = self.origins()?;
        let reached = self.reach(origins);
        let is_in_time = |store: &str, time| reached.get(store).is_some_and(|&until| time <= until);
        let fed = |job: &Job| job.access.writable.iter().any(|it| is_in_time(it, job.started));
        let mut jobs = Vec::from_iter(self.runs.into_values().filter(fed));
        jobs.sort_by_key(|job| (job.started, job.job));
        self.ingests.retain(|it| is_in_time(&it.store, it.time));
        self.ingests.sort_by_key(|it| it.time);
        self.exports.retain(|it| {
            it.is_subject || it.to_store.as_ref().is_some_and(|to| is_in_time(to, it.approved_at))
        });
        // An export can be approved twice, and is released on the last approval.
        self.exports.sort_by_key(|it| (it.as_of, Reverse(it.approved_at)));
        self.exports.dedup_by(|next, first| next.id == first.id);
        let mut users = BTreeMap::new();
        jobs.iter().for_each(|job| *users.entry(job.access.user.clone()).or_default() += 1);

        let unconfined = jobs.iter().filter(|job| !job.access.confined).count();
        let mut limits = Vec::new();
        if !log_verified {
            limits.push("The log does NOT verify as a whole, so records may be missing.".into());
        }
        if self.unreadable > 0 {
            limits.push(format!("{} could not be read.", counted(self.unreadable, "record")));
        }
        if unconfined > 0 {
            let jobs = counted(unconfined, "job");
            limits
                .push(format!("{jobs} ran unconfined, and could pass data on outside the stores."));
        }
        limits.extend([
            format!("The log runs from {:.0} to {:.0}.", self.first_time, self.last_time),
            "It does not show what was done outside jobs, or read from outside the stores.".into(),
        ]);
        let stores = reached.iter().map(|(store, &until)| Reached {
            store: store.clone(),
            until: Some(until).filter(|&it| it < Timestamp::MAX),
        });
        Ok(Lineage {
            version: sguard_state::format::LINEAGE.newest,
            subject,
            stores: stores.collect(),
            ingests: self.ingests,
            exports: self.exports,
            users,
            jobs,
            log_verified,
            limits,
        })
    }
}

impl Lineage {
    /// Notes in the audit log that somebody asked for this lineage. Returns the record's message.
    pub fn record(&self) -> io::Result<String> {
        let (jobs, users) = (counted(self.jobs.len(), "job"), counted(self.users.len(), "user"));
        let (stores, subject) =
            (counted(self.stores.len(), "store"), printable(&self.subject, 200));
        let message = format!("{jobs} of {users} and {stores} could have contributed to {subject}");
        let event = Event::Command(event::Command::finished("data lineage"));
        admin::record(event, Outcome::Success, message.clone()).map(|()| message)
    }
}
