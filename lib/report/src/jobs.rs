//! Joins each job's starts and receipts across its nodes, in about 150 bytes a job.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use sguard_audit::event::{Agreement, Start};
use sguard_types::Scratch;

use crate::exceptions::{Exception, Exceptions, Kind};
use crate::line::Line;
use crate::period::Period;
use crate::site::Site;

/// How far apart the records of one start, or one end, may lie.
pub const SLACK: SignedDuration = SignedDuration::from_hours(24);
const MOST_BARS: i64 = 92;

#[derive(Default, Serialize)]
pub struct ClassUse {
    pub class: String,
    pub sensitive: bool,
    pub jobs: u64,
    pub users: usize,
    pub node_hours: f64,
    pub stores: Vec<String>,
}

/// The starts on one day. In a long period it stands for several days, so that the chart fits.
#[derive(Serialize)]
pub struct Day {
    pub from: Timestamp,
    pub sensitive: u64,
    pub other: u64,
}

/// One run of a job. Slurm reuses job ids, so it includes a hash of the submission's id.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RunId {
    pub job: u32,
    pub restart: u32,
    submission: u64,
}

impl RunId {
    pub fn of(line: &Line) -> Option<Self> {
        let mut hasher = DefaultHasher::new();
        line.submission.as_deref().hash(&mut hasher);
        Some(Self {
            job: line.job?,
            restart: line.restart.unwrap_or(0),
            submission: hasher.finish(),
        })
    }
}

/// The fields that are the same for many jobs, which share one copy to save memory.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Profile {
    pub user: String,
    pub account: String,
    pub class: String,
    pub partition: String,
    pub region: String,
    pub agreement: Option<Agreement>,
    pub stores: Vec<String>,
    pub readable: Vec<String>,
    pub writable: Vec<String>,
    pub is_sensitive: bool,
    pub is_confined: bool,
    pub needs_receipt: bool,
}

pub struct Run {
    pub id: RunId,
    pub profile: Rc<Profile>,
    pub started: Timestamp,
    /// The last receipt's time.
    pub ended: Option<Timestamp>,
    pub nodes: Vec<Rc<str>>,
    node_count: u32,
    pub lacks_receipt: bool,
    pub is_running: bool,
}

/// One node's part of a run.
struct NodeRun {
    node: Rc<str>,
    profile: Profile,
    started: Timestamp,
    node_count: u32,
    failure: Option<String>,
}

#[derive(Default)]
pub struct Jobs {
    pub runs: Vec<Run>,
    index: HashMap<RunId, usize>,
    profiles: HashMap<Rc<Profile>, ()>,
    /// The runs on the host that is being read which have no receipt so far.
    open: HashMap<RunId, NodeRun>,
    /// That host's receipts that came before their start, as when rsyslog lost it and got it again.
    early: HashMap<RunId, Timestamp>,
    unfinished: Vec<(RunId, NodeRun)>,
    /// How many nodes refused each run. Those write no receipt.
    refusals: HashMap<RunId, u32>,
}

impl Jobs {
    pub fn start(&mut self, node: Rc<str>, line: &Line, start: &Start, period: &Period) {
        let Some(id) = RunId::of(line).filter(|_| line.time < period.until + SLACK) else { return };
        if !line.is_success() {
            *self.refusals.entry(id).or_default() += 1;
            return;
        }
        let text = |it: Option<&str>| it.unwrap_or_default().to_owned();
        let (protections, (readable, writable)) = (start.protections.as_ref(), line.store_access());
        let wipes_scratch = protections.is_some_and(|it| it.scratch > Scratch::Plain);
        let profile = Profile {
            user: line.user().to_owned(),
            account: text(line.account.as_deref()),
            class: text(line.class.as_deref()),
            partition: text(start.partition.as_deref()),
            region: text(start.region.as_deref()),
            agreement: start.agreement.clone(),
            stores: line.stores().collect(),
            readable,
            writable,
            is_sensitive: start.sensitive,
            is_confined: protections.is_some_and(|it| it.confine),
            needs_receipt: start.sensitive || start.gpus_to_wipe.is_some() || wipes_scratch,
        };
        let (started, node_count) = (line.time, start.node_count);
        let part = NodeRun { node, profile, started, node_count, failure: None };
        self.unfinished.extend(self.open.insert(id, part).map(|earlier| (id, earlier)));
        if let Some(time) = self.early.remove(&id).filter(|&time| time > line.time) {
            self.finish_part(id, time, period);
        }
    }

    pub fn more_stores(&mut self, line: &Line) {
        if let Some(part) = RunId::of(line).and_then(|id| self.open.get_mut(&id)) {
            let (readable, writable) = line.store_access();
            part.profile.stores.extend(line.stores());
            part.profile.readable.extend(readable);
            part.profile.writable.extend(writable);
        }
    }

    /// A receipt counts even if it came after the period.
    pub fn end(&mut self, line: &Line, period: &Period) {
        let Some(id) = RunId::of(line) else { return };
        if !line.is_success() {
            self.open.entry(id).and_modify(|part| part.failure = Some(line.message.to_string()));
        } else {
            self.finish_part(id, line.time, period);
        }
    }

    fn finish_part(&mut self, id: RunId, time: Timestamp, period: &Period) {
        match self.open.remove(&id) {
            None => drop(self.early.insert(id, time)),
            Some(_) if time < period.from - SLACK => {}
            Some(part) => {
                let run = self.join(id, part);
                run.ended = run.ended.max(Some(time));
            }
        }
    }

    pub fn leave_host(&mut self) {
        self.unfinished.extend(self.open.drain());
        self.early.clear();
    }

    fn join(&mut self, id: RunId, part: NodeRun) -> &mut Run {
        let NodeRun { node, profile, started, node_count, .. } = part;
        let at = *self.index.entry(id).or_insert(self.runs.len());
        // One node can have had GPUs to wipe, and another none.
        if self.runs.get(at).is_none_or(|run| profile.needs_receipt && !run.profile.needs_receipt) {
            let shared = self.profiles.entry(Rc::new(profile));
            let profile = Rc::clone(shared.key());
            shared.or_default();
            match self.runs.get_mut(at) {
                Some(run) => run.profile = profile,
                None => self.runs.push(Run {
                    id,
                    profile,
                    started,
                    ended: None,
                    nodes: Vec::with_capacity(1),
                    node_count,
                    lacks_receipt: false,
                    is_running: false,
                }),
            }
        }
        let run = &mut self.runs[at];
        run.started = run.started.min(started);
        run.nodes.push(node);
        run
    }

    /// Keeps the runs that touch the period, and names each that lacks a receipt. An earlier job's
    /// missing receipt stays an exception, as its data may still be there.
    pub fn finish(&mut self, site: &Site, exceptions: &mut Exceptions) {
        let period = site.period;
        for (id, mut part) in std::mem::take(&mut self.unfinished) {
            let (failure, node, started) =
                (part.failure.take(), Rc::clone(&part.node), part.started);
            let is_running = failure.is_none() && site.is_running(id.job, id.restart, started);
            let is_lacking = part.profile.needs_receipt && !is_running && started < period.until;
            let run = self.join(id, part);
            run.is_running |= is_running;
            run.lacks_receipt |= is_lacking;
            if is_lacking {
                let why = match failure {
                    Some(message) => format!(": {message}"),
                    None if site.running.is_none() => ", unless it is still running".into(),
                    None => String::new(),
                };
                let text = format!(
                    "a job of class \"{}\" has no wipe receipt from {node}{why}",
                    run.profile.class
                );
                exceptions.add(
                    Exception::new(Kind::NoReceipt, Some(started), &node, text)
                        .of(Some(id.job), &run.profile.user),
                );
            }
        }
        self.index = HashMap::new();
        self.runs.retain(|run| {
            run.started < period.until
                && (run.is_running || run.ended.unwrap_or(run.started) >= period.from)
        });
        self.runs.sort_unstable_by_key(|run| (run.started, run.id));
        for run in &mut self.runs {
            let refusals = self.refusals.get(&run.id).copied().unwrap_or(0);
            let unheard = run.node_count.saturating_sub(run.nodes.len() as u32 + refusals);
            let is_whole = run.started >= period.from - SLACK;
            if unheard > 0 && is_whole && run.profile.needs_receipt && !run.is_running {
                run.lacks_receipt = true;
                let text = format!(
                    "a job of class \"{}\" has no record at all from {unheard} of its {} nodes",
                    run.profile.class, run.node_count
                );
                let exception = Exception::new(Kind::NoReceipt, Some(run.started), "", text);
                exceptions.add(exception.of(Some(run.id.job), &run.profile.user));
            }
        }
    }

    /// Each profile, with how many runs have it and when the last began.
    pub fn by_profile(&self) -> impl Iterator<Item = (&Profile, u64, Timestamp)> {
        let mut counts = HashMap::new();
        for run in &self.runs {
            let (_, count, last) =
                counts.entry(Rc::as_ptr(&run.profile)).or_insert((&*run.profile, 0, run.started));
            (*count, *last) = (*count + 1, run.started);
        }
        counts.into_values()
    }

    pub fn by_class(&self, period: &Period, now: Timestamp) -> Vec<ClassUse> {
        let mut classes = BTreeMap::<&str, (ClassUse, BTreeSet<&str>, BTreeSet<&String>)>::new();
        for (profile, count, _) in self.by_profile() {
            let (class, users, stores) = classes.entry(&profile.class).or_default();
            (class.jobs, class.sensitive) =
                (class.jobs + count, class.sensitive || profile.is_sensitive);
            users.insert(&profile.user);
            stores.extend(&profile.stores);
        }
        for run in &self.runs {
            let until = if run.is_running { now } else { run.ended.unwrap_or(run.started) };
            let hours = period.clip(run.started, until).map_or(0.0, |it| it.seconds() / 3600.0);
            classes.entry(&run.profile.class).or_default().0.node_hours +=
                hours * run.nodes.len() as f64;
        }
        let rows = classes.into_iter().map(|(name, (class, users, stores))| ClassUse {
            class: name.to_owned(),
            users: users.len(),
            stores: stores.into_iter().cloned().collect(),
            ..class
        });
        rows.collect()
    }

    /// Starts within `span`, by whole days in UTC.
    pub fn by_day(&self, span: &Period) -> Vec<Day> {
        let day = |time: Timestamp| time.as_second().div_euclid(86_400);
        let first = day(span.from);
        let days = day(span.until - SignedDuration::from_nanos(1)) - first + 1;
        let step = (days + MOST_BARS - 1) / MOST_BARS;
        let bars = (0..days)
            .step_by(step as usize)
            .filter_map(|at| Timestamp::from_second((first + at) * 86_400).ok());
        let mut bars = Vec::from_iter(bars.map(|from| Day { from, sensitive: 0, other: 0 }));
        for run in self.runs.iter().filter(|run| span.contains(run.started)) {
            let bar = &mut bars[((day(run.started) - first) / step) as usize];
            *if run.profile.is_sensitive { &mut bar.sensitive } else { &mut bar.other } += 1;
        }
        bars
    }
}
