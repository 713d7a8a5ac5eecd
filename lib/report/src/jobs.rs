//! Joins each job's starts and receipts across its nodes, in about 150 bytes a job.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use sguard_audit::event::{Agreement, Start};
use sguard_types::Scratch;

use crate::exceptions::{Exception, Exceptions, Kind};
use crate::line::Line;
use crate::{Period, Site};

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
    pub stores: BTreeSet<String>,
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
        let (job, restart) = (line.job?, line.restart.unwrap_or(0));
        Some(Self { job, restart, submission: hasher.finish() })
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

/// The one copy of `value` that `copies` holds. It is added if there is none.
pub fn shared<T: Clone + Eq + Hash>(copies: &mut HashSet<Rc<T>>, value: &T) -> Rc<T> {
    copies.get(value).cloned().unwrap_or_else(|| {
        let copy = Rc::new(value.clone());
        copies.insert(Rc::clone(&copy));
        copy
    })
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
struct Part {
    id: RunId,
    node: Rc<str>,
    profile: Profile,
    started: Timestamp,
    node_count: u32,
    /// The message of the last wipe that failed.
    failure: Option<String>,
}

#[derive(Default)]
pub struct Jobs {
    pub runs: Vec<Run>,
    /// Once finished: each profile, with how many runs have it and when the last began.
    pub by_profile: Vec<(Rc<Profile>, u64, Timestamp)>,
    /// Positions in `runs`. A hash table would need twice the memory while it grows.
    index: BTreeMap<RunId, usize>,
    profiles: HashSet<Rc<Profile>>,
    /// The parts on the host that is being read which have no receipt so far.
    open: HashMap<RunId, Part>,
    /// That host's receipts that came before their start, as when rsyslog lost it and got it again.
    early: HashMap<RunId, Timestamp>,
    unfinished: Vec<Part>,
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
            class: line.class().to_owned(),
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
        let part = Part { id, node, profile, started, node_count, failure: None };
        self.unfinished.extend(self.open.insert(id, part));
        if let Some(time) = self.early.remove(&id).filter(|&time| time > line.time) {
            self.finish_part(id, time, period);
        }
    }

    pub fn more_stores(&mut self, line: &Line) {
        if let Some(Part { profile, .. }) = RunId::of(line).and_then(|id| self.open.get_mut(&id)) {
            let (readable, writable) = line.store_access();
            profile.stores.extend(line.stores());
            profile.readable.extend(readable);
            profile.writable.extend(writable);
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
                let run = self.join(&part);
                run.ended = run.ended.max(Some(time));
            }
        }
    }

    pub fn leave_host(&mut self) {
        self.unfinished.extend(self.open.drain().map(|(_, part)| part));
        self.early.clear();
    }

    /// Adds the part's node to its run, and gives that run.
    fn join(&mut self, part: &Part) -> &mut Run {
        let at = *self.index.entry(part.id).or_insert(self.runs.len());
        if at == self.runs.len() {
            self.runs.push(Run {
                id: part.id,
                profile: shared(&mut self.profiles, &part.profile),
                started: part.started,
                ended: None,
                nodes: Vec::with_capacity(1),
                node_count: part.node_count,
                lacks_receipt: false,
                is_running: false,
            });
        }
        let run = &mut self.runs[at];
        // One node can have had GPUs to wipe, and another none.
        if part.profile.needs_receipt && !run.profile.needs_receipt {
            run.profile = shared(&mut self.profiles, &part.profile);
        }
        run.started = run.started.min(part.started);
        run.nodes.push(Rc::clone(&part.node));
        run
    }

    /// Keeps the runs that touch the period, and names each that lacks a receipt. An earlier job's
    /// missing receipt stays an exception, as its data may still be there.
    pub fn finish(&mut self, site: &Site, exceptions: &mut Exceptions) {
        let period = site.period;
        let mut add_lack = |id: RunId, profile: &Profile, started, node: &str, lack: String| {
            let text = format!("a job of class \"{}\" has {lack}", profile.class);
            let exception = Exception::new(Kind::NoReceipt, Some(started), node, text);
            exceptions.add(exception.of(Some(id.job), &profile.user));
        };
        for part in std::mem::take(&mut self.unfinished) {
            let run = self.join(&part);
            let Part { id, node, profile, started, failure, .. } = part;
            if failure.is_none() && site.is_running(id.job, id.restart, started) {
                run.is_running = true;
            } else if profile.needs_receipt && started < period.until {
                run.lacks_receipt = true;
                let why = match failure {
                    Some(message) => format!(": {message}"),
                    None if site.running.is_none() => ", unless it is still running".into(),
                    None => String::new(),
                };
                add_lack(id, &profile, started, &node, format!("no wipe receipt from {node}{why}"));
            }
        }
        self.index.clear();
        self.runs.retain(|run| {
            run.started < period.until
                && (run.is_running || run.ended.unwrap_or(run.started) >= period.from)
        });
        self.runs.sort_unstable_by_key(|run| (run.started, run.id));
        let mut by_profile = HashMap::new();
        for run in &mut self.runs {
            let refusals = self.refusals.get(&run.id).copied().unwrap_or(0);
            let unheard = run.node_count.saturating_sub(run.nodes.len() as u32 + refusals);
            let is_whole = run.started >= period.from - SLACK;
            if unheard > 0 && is_whole && run.profile.needs_receipt && !run.is_running {
                run.lacks_receipt = true;
                let lack =
                    format!("no record at all from {unheard} of its {} nodes", run.node_count);
                add_lack(run.id, &run.profile, run.started, "", lack);
            }
            let new = || (Rc::clone(&run.profile), 0, run.started);
            let (_, count, last) = by_profile.entry(Rc::as_ptr(&run.profile)).or_insert_with(new);
            (*count, *last) = (*count + 1, run.started);
        }
        self.by_profile = by_profile.into_values().collect();
    }

    pub fn by_class(&self, period: &Period, now: Timestamp) -> Vec<ClassUse> {
        let mut classes = BTreeMap::<&str, (ClassUse, BTreeSet<&str>)>::new();
        for (profile, count, _) in &self.by_profile {
            let (class, users) = classes.entry(&profile.class).or_default();
            users.insert(&profile.user);
            (class.class, class.users) = (profile.class.clone(), users.len());
            class.jobs += count;
            class.sensitive |= profile.is_sensitive;
            class.stores.extend(profile.stores.iter().cloned());
        }
        for run in &self.runs {
            let until = if run.is_running { now } else { run.ended.unwrap_or(run.started) };
            let (class, _) = classes.entry(&run.profile.class).or_default();
            class.node_hours += period.hours_between(run.started, until) * run.nodes.len() as f64;
        }
        classes.into_values().map(|(class, _)| class).collect()
    }

    /// Starts within `span`, by whole days in UTC.
    pub fn by_day(&self, span: &Period) -> Vec<Day> {
        let day = |time: Timestamp| time.as_second().div_euclid(86_400);
        let first = day(span.from);
        let days = day(span.until - SignedDuration::from_nanos(1)) - first + 1;
        let step = (days + MOST_BARS - 1) / MOST_BARS;
        let midnight = |day| Timestamp::from_second(day * 86_400).ok();
        let bars = (first..first + days).step_by(step as usize).filter_map(midnight);
        let mut bars = Vec::from_iter(bars.map(|from| Day { from, sensitive: 0, other: 0 }));
        for run in self.runs.iter().filter(|run| span.contains(run.started)) {
            let bar = &mut bars[((day(run.started) - first) / step) as usize];
            *if run.profile.is_sensitive { &mut bar.sensitive } else { &mut bar.other } += 1;
        }
        bars
    }
}
