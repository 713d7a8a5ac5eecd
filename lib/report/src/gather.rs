//! Reads the log once, host by host, and puts the report together.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use jiff::{SignedDuration, Timestamp};
use sguard_audit::event::{Command, Doctor, Override, PolicyModes};
use sguard_audit::{Action, Event};
use sguard_audit_chain::{Fault, HostReport};
use sguard_types::text::counted;

use crate::exceptions::{Exception, Exceptions, Kind};
use crate::governance::{self, Governance};
use crate::incidents::{Availability, Incident, Incidents};
use crate::jobs::{Jobs, SLACK};
use crate::line::Line;
use crate::model::{Checks, Commands, Refusal, Totals};
use crate::observed::Observed;
use crate::outflow::Outflows;
use crate::trust::{self, Change};
use crate::{Report, Site, access, controls};

const UNREADABLE: &str = "a record matches its hash, and this sguard cannot read it";
/// Listed in place of a rule for a job that was stopped by a fault of a host.
const NO_RULE: &str = "(a host could not do its part)";
/// A start that is younger may not have reached the log yet.
const IN_FLIGHT: SignedDuration = SignedDuration::from_mins(1);

#[derive(Default)]
pub struct Gatherer {
    site: Site,
    /// The host that is being read, and the time of its latest line so far.
    host: String,
    last_time: Timestamp,
    /// The times of the oldest and the newest record of all hosts.
    first_time: Timestamp,
    newest_time: Timestamp,
    /// All jobs on a node share one copy of its name.
    nodes: BTreeSet<Rc<str>>,
    /// The job and restart of each run that the log shows started or held around the period.
    /// Each is taken out when Slurm's accounting names it.
    known: BTreeSet<(u32, u32)>,
    totals: Totals,
    exceptions: Exceptions,
    jobs: Jobs,
    incidents: Incidents,
    observed: Observed,
    outflows: Outflows,
    governance: Governance,
    trust: trust::Gathered,
    refusals: BTreeMap<String, (Refusal, BTreeSet<String>)>,
    wipes: BTreeMap<&'static str, u64>,
    policy_changes: Vec<(String, Change)>,
    commands: BTreeMap<(String, String), u64>,
    checks: BTreeMap<(bool, String), Checks>,
}

impl Gatherer {
    pub fn new(site: Site) -> Self {
        Self { site, first_time: Timestamp::MAX, ..Self::default() }
    }

    /// Takes all of one host's lines before the next host's.
    pub fn see(&mut self, host: &str, text: &[u8]) {
        if self.host != host {
            self.leave_host();
            self.host = host.into();
        }
        let Self { totals, exceptions, jobs, .. } = self;
        totals.records_verified += 1;
        // Sums of times within this range cannot overflow.
        let is_in_range = |line: &Line| (0..1 << 36).contains(&line.time.as_second());
        let Some(line) = &Line::parse(text).filter(is_in_range) else {
            return exceptions.add(Exception::new(Kind::RecordGap, None, host, UNREADABLE.into()));
        };
        let (period, node) = (&self.site.period, line.event.node().unwrap_or(host));
        (self.first_time, self.last_time) = (self.first_time.min(line.time), line.time);
        self.newest_time = self.newest_time.max(line.time);
        self.incidents.see(node, line);
        self.governance.see(line, period);
        self.trust.see(node, line, period, exceptions);
        match &line.event {
            Event::Start(start) => {
                let name = self.nodes.get(node).cloned().unwrap_or_else(|| node.into());
                self.nodes.insert(Rc::clone(&name));
                jobs.start(name, line, start, period);
            }
            Event::Drain(_) => _ = self.nodes.insert(node.into()),
            Event::Stores(_) => jobs.more_stores(line),
            Event::Wipe(_) | Event::End(_) => jobs.end(line, period),
            Event::Policy(modes) => self.observed.see(line.time, modes.as_ref()),
            Event::Other => {
                let text = format!("{UNREADABLE}: {}", &*line.message);
                exceptions.add(Exception::of_line(Kind::RecordGap, host, line, text));
            }
            _ => {}
        }
        if matches!(line.action(), Action::Start | Action::Hold)
            && (period.from - SLACK..period.until + SLACK).contains(&line.time)
        {
            self.known.extend(line.job.map(|job| (job, line.restart.unwrap_or(0))));
        }
        if period.contains(line.time) {
            self.count(host, line);
            self.count_rules(line);
            self.outflows.see(host, line);
        }
    }

    fn leave_host(&mut self) {
        let silence = self.site.policy.as_ref().map(|it| it.audit).unwrap_or_default().silence();
        self.observed.close(self.site.now.min(self.last_time + silence), &[]);
        self.jobs.leave_host();
    }

    fn count(&mut self, host: &str, line: &Line) {
        let Self { totals, exceptions, wipes, .. } = self;
        let (is_success, message) = (line.is_success(), || line.message.to_string());
        let mut add = |kind, text| exceptions.add(Exception::of_line(kind, host, line, text));
        totals.records += 1;
        match &line.event {
            Event::Submit(_) if is_success => totals.admitted += 1,
            Event::Submit(_) | Event::Modify(_) if !is_success => totals.refused += 1,
            Event::Hold | Event::Start(_) if !is_success => totals.held += 1,
            Event::Wipe(receipt) if is_success => {
                totals.receipts += 1;
                totals.gpus_wiped += receipt.gpus().len() as u64;
                if let Some(destroyed) = receipt.scratch().and_then(|it| it.destroyed.as_ref()) {
                    *wipes.entry(destroyed.into()).or_default() += 1;
                }
            }
            Event::Deny(deny) if deny.is_final => totals.denied_packets += deny.packets,
            Event::Files(Some(files)) if is_success => totals.files_recorded += files.count,
            Event::Files(_) | Event::Damaged | Event::Lost(_) => add(Kind::RecordGap, message()),
            Event::Override(how) => {
                totals.overrides += 1;
                let mut text = message();
                if let Override::Abandon { admin, .. } = how {
                    text += &format!(" (by user id {admin})");
                }
                add(Kind::Override, text);
            }
            Event::Command(Command::Started { event: command }) => {
                *self.commands.entry((line.user().to_owned(), command.clone())).or_default() += 1;
            }
            &Event::Doctor(Doctor { canary, .. }) => {
                let new = Checks { host: host.into(), canary, ..Checks::default() };
                let it = self.checks.entry((!canary, host.into())).or_insert(new);
                (it.runs, it.failed) = (it.runs + 1, it.failed + u64::from(!is_success));
                (it.last_time, it.last_result) = (line.time, message());
            }
            Event::Policy(Some(PolicyModes { previous: Some(previous), .. })) => {
                let digest = line.policy.as_deref().unwrap_or_default().to_owned();
                let (host, text) = (host.into(), format!("from {previous:.12} to {digest}"));
                self.policy_changes.push((digest, Change { time: line.time, host, text }));
            }
            _ => {}
        }
    }

    fn count_rules(&mut self, line: &Line) {
        use Action::{Hold, Image, Modify, Start, Submit};
        let is_verdict = matches!(line.action(), Submit | Modify | Hold | Start | Image);
        let is_unnamed = is_verdict && !line.is_success() && line.rules.is_empty();
        for rule in line.rules.iter().map(|rule| &**rule).chain(is_unnamed.then_some(NO_RULE)) {
            let (refusal, users) = self.refusals.entry(rule.to_owned()).or_insert_with(|| {
                let (rule, example) = (rule.to_owned(), line.message.to_string());
                (Refusal { rule, example, ..Refusal::default() }, BTreeSet::new())
            });
            *if line.is_success() { &mut refusal.observed } else { &mut refusal.refused } += 1;
            users.insert(line.user().to_owned());
            refusal.users = users.len();
        }
    }

    /// Call this after the log has been read, for each run that started by Slurm's accounting.
    pub fn see_accounted(&mut self, job: u32, user: &str, partition: &str, started: Timestamp) {
        let Site { period, now, running, .. } = &self.site;
        let is_in_flight =
            started > *now - IN_FLIGHT && running.as_ref().is_some_and(|it| it.contains_key(&job));
        if !period.contains(started) || started > *now {
            return;
        }
        let known = self.known.range((job, 0)..=(job, u32::MAX)).next().copied();
        if !known.is_some_and(|run| self.known.remove(&run)) && !is_in_flight {
            let text = format!(
                "Slurm's accounting has a job that started on partition \"{partition}\", and the log has not"
            );
            let exception = Exception::new(Kind::NotInLog, Some(started), "", text);
            self.exceptions.add(exception.of(Some(job), user));
        }
    }

    fn judge_chain(&mut self, host: &HostReport) {
        let exceptions = &mut self.exceptions;
        let mut add = |kind, text| exceptions.add(Exception::new(kind, None, &host.end.host, text));
        // A loss has a record of its own, which counts only in its own period.
        for finding in host.findings.iter().filter(|it| !it.is_counted_loss()) {
            add(Kind::BrokenChain, finding.to_string());
        }
        if let more @ 1.. = host.findings_left_out {
            add(Kind::BrokenChain, format!("and {}", counted(more, "more finding")));
        }
        let restarts = host.notes.iter().filter(|note| note.fault == Fault::BeganAnew);
        restarts.for_each(|note| add(Kind::RecordGap, note.to_string()));
    }

    /// `accounted` has the cause if not all of Slurm's accounting has been seen.
    pub fn finish(mut self, hosts: Vec<HostReport>, accounted: Result<(), String>) -> Report {
        let unseen = |cause| format!("The log was not compared with Slurm's accounting: {cause}.");
        self.site.not_checked.extend(accounted.as_ref().err().map(unseen));
        self.leave_host();
        hosts.iter().for_each(|host| self.judge_chain(host));
        let Self { mut site, mut totals, mut exceptions, mut jobs, .. } = self;
        let period = site.period;
        jobs.finish(&site, &mut exceptions);
        for (profile, count, _) in &jobs.by_profile {
            totals.jobs += count;
            totals.sensitive_jobs += count * u64::from(profile.is_sensitive);
            totals.confined_jobs += count * u64::from(profile.is_confined);
        }
        self.observed.finish(period, &mut exceptions);

        let end = if site.is_live { site.now } else { site.now.min(self.newest_time) };
        let span = period.clip(self.first_time, end);
        if end < period.until {
            site.not_checked.push(format!("The log ends at {end:.0}, before the period does."));
        }
        if self.first_time > period.from && self.first_time < Timestamp::MAX {
            site.not_checked.push(format!("The log begins only at {:.0}.", self.first_time));
        }
        let targets = site.policy.as_ref().map(|it| it.report).unwrap_or_default();
        let hours = targets.repair_hours;
        let incidents = span.map(|span| self.incidents.within(&span, hours)).unwrap_or_default();
        for it in incidents.iter().filter(|it| it.past_target && it.returned_at.is_none()) {
            let Incident { node, cause, drained_at, .. } = it;
            let text =
                format!("still out of service after the repair target of {hours} h: {cause}");
            exceptions.add(Exception::new(Kind::RepairOverdue, Some(*drained_at), node, text));
        }
        let nodes = site.node_count.max(self.nodes.len());
        governance::add_open_stores(&site, &mut exceptions);
        let trust = self.trust.finish(&mut exceptions);
        exceptions.listed.sort_by_key(|it| (it.kind, it.time, it.job));

        let mut refusals = Vec::from_iter(self.refusals.into_values().map(|(refusal, _)| refusal));
        refusals.sort_by_key(|it| std::cmp::Reverse(it.refused + it.observed));
        // Each host records the same change.
        self.policy_changes.sort_by_key(|(_, event)| event.time);
        self.policy_changes.dedup_by(|later, earlier| later.0 == earlier.0);
        let commands = |((user, command), count)| Commands { user, command, count };
        self.governance.add_members(&mut site);
        self.governance.steps.sort_by_key(|step| step.time);

        let mut report = Report {
            version: sguard_state::format::REPORT.newest,
            period,
            generated_at: site.now,
            policy: site.policy.as_ref().map(|policy| policy.digest.clone()),
            exceptions,
            totals,
            classes: jobs.by_class(&period, site.now),
            days: span.map(|span| jobs.by_day(&span)).unwrap_or_default(),
            refusals,
            outflows: self.outflows.finish(),
            access: access::review(&site, &jobs),
            grants: self.governance.grants(&site),
            steps: self.governance.steps,
            stores: governance::stores(&site, &jobs),
            trust,
            residency: access::residency(&site, &jobs),
            agreements: access::agreements(&site, &jobs),
            wipes: self.wipes,
            availability: Availability::of(&incidents, span.unwrap_or_default(), nodes, targets),
            incidents,
            policy_changes: self.policy_changes.into_iter().map(|(_, event)| event).collect(),
            commands: self.commands.into_iter().map(commands).collect(),
            checks: self.checks.into_values().collect(),
            hosts: hosts.into_iter().map(|host| host.end).collect(),
            roles: site.roles,
            cluster: site.cluster,
            accounting_compared: accounted.is_ok(),
            not_checked: site.not_checked,
            controls: Vec::new(),
            jobs,
        };
        report.controls = controls::of(&report);
        report
    }
}
