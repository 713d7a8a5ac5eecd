//! Reads the log once, host by host, and puts the report together.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use jiff::{SignedDuration, Timestamp};
use sguard_audit::Action;
use sguard_audit_chain::{Fault, HostReport};
use sguard_policy::Policy;

use crate::exceptions::{Exception, Exceptions, Kind};
use crate::governance::{self, Governance};
use crate::incidents::{self, Incidents};
use crate::jobs::{Jobs, RunId, SLACK};
use crate::line::Line;
use crate::model::{Checks, Commands, Event, Period, Refusal, Report, Totals};
use crate::observed::Observed;
use crate::outflow::Outflows;
use crate::{access, controls, trust};

/// Stands for the rule, where a job was stopped for a fault of a host's.
const NO_RULE: &str = "(a host could not do its part)";
/// A start that is younger may not have reached the log yet.
const IN_FLIGHT: SignedDuration = SignedDuration::from_mins(1);

/// What the log does not tell.
pub struct Site {
    pub period: Period,
    pub now: Timestamp,
    /// Else it is a copy, which says nothing of the time after its last record.
    pub is_live: bool,
    pub cluster: Option<String>,
    pub policy: Option<Policy>,
    /// By class, for those that have members.
    pub members: BTreeMap<String, BTreeSet<String>>,
    /// By the group of each role.
    pub roles: BTreeMap<String, BTreeSet<String>>,
    /// How often each job that held nodes at `now` had been requeued; `None` if Slurm did not say.
    pub running: Option<BTreeMap<u32, u32>>,
    pub node_count: usize,
    /// One sentence for each source that could not be asked.
    pub not_checked: Vec<String>,
}

impl Site {
    pub(crate) fn is_running(&self, run: RunId, started: Timestamp) -> bool {
        started > self.now
            || self.running.as_ref().is_some_and(|it| it.get(&run.job) == Some(&run.restart))
    }
}

pub struct Gatherer {
    site: Site,
    host: Rc<str>,
    /// Of the host that is being read.
    last_time: Timestamp,
    first_time: Timestamp,
    newest_time: Timestamp,
    nodes: BTreeSet<Rc<str>>,
    /// The runs that the log has seen start, or stopped from it, around the period, and that
    /// Slurm's accounting has not named yet: by job and restart.
    known: BTreeSet<(u32, u32)>,
    totals: Totals,
    jobs: Jobs,
    incidents: Incidents,
    observed: Observed,
    outflows: Outflows,
    governance: Governance,
    trust: trust::Gathered,
    exceptions: Exceptions,
    refusals: BTreeMap<String, (Refusal, BTreeSet<String>)>,
    wipes: BTreeMap<String, u64>,
    policy_changes: Vec<(String, Event)>,
    commands: BTreeMap<(String, String), u64>,
    checks: BTreeMap<(bool, Rc<str>), Checks>,
}

impl Gatherer {
    pub fn new(site: Site) -> Self {
        Self {
            site,
            host: "".into(),
            last_time: Timestamp::UNIX_EPOCH,
            first_time: Timestamp::MAX,
            newest_time: Timestamp::UNIX_EPOCH,
            nodes: BTreeSet::new(),
            known: BTreeSet::new(),
            totals: Totals::default(),
            jobs: Jobs::default(),
            incidents: Incidents::default(),
            observed: Observed::default(),
            outflows: Outflows::default(),
            governance: Governance::default(),
            trust: trust::Gathered::default(),
            exceptions: Exceptions::default(),
            refusals: BTreeMap::new(),
            wipes: BTreeMap::new(),
            policy_changes: Vec::new(),
            commands: BTreeMap::new(),
            checks: BTreeMap::new(),
        }
    }

    /// Takes all of one host's lines before the next host's.
    pub fn see(&mut self, host: &str, text: &[u8]) {
        if *self.host != *host {
            self.leave_host();
            self.host = host.into();
        }
        self.totals.records_verified += 1;
        let read =
            str::from_utf8(text).ok().and_then(|text| serde_json::from_str::<Line>(text).ok());
        // Sums of times then cannot overflow.
        let Some(line) = read.filter(|it| (0..1 << 36).contains(&it.time.as_second())) else {
            let text = "a record matches its hash, and this sguard cannot read it".into();
            return self.exceptions.add(Exception::new(Kind::RecordGap, None, host, text));
        };
        let (period, node) = (self.site.period, line.details.node.as_deref().unwrap_or(host));
        (self.first_time, self.last_time) = (self.first_time.min(line.time), line.time);
        self.newest_time = self.newest_time.max(line.time);
        self.incidents.see(node, &line);
        self.governance.see(&line, &period);
        self.trust.see(node, &line, &period, &mut self.exceptions);
        match line.action {
            Action::Start | Action::Drain => {
                let name = self.nodes.get(node).cloned().unwrap_or_else(|| node.into());
                self.nodes.insert(Rc::clone(&name));
                if line.action == Action::Start {
                    self.jobs.start(name, &line, &period);
                }
            }
            Action::Stores => self.jobs.more_stores(&line),
            Action::Wipe | Action::End => self.jobs.end(&line, &period),
            Action::Policy => self.observed.see(&line),
            _ => {}
        }
        if matches!(line.action, Action::Start | Action::Hold)
            && (period.from - SLACK..period.until + SLACK).contains(&line.time)
        {
            self.known.extend(line.job.map(|job| (job, line.restart.unwrap_or(0))));
        }
        if period.contains(line.time) {
            self.count(&line);
            self.outflows.see(host, &line);
        }
    }

    fn leave_host(&mut self) {
        let silence = self.site.policy.as_ref().map(|it| it.audit).unwrap_or_default().silence();
        self.observed.close(self.site.now.min(self.last_time + silence), &[]);
        self.jobs.leave_host();
    }

    fn count(&mut self, line: &Line) {
        let (totals, details, is_success) = (&mut self.totals, &line.details, line.is_success());
        totals.records += 1;
        let exception = |kind, text| {
            Exception::new(kind, Some(line.time), &self.host, text).of(line.job, line.user())
        };
        match line.action {
            Action::Submit if is_success => totals.admitted += 1,
            Action::Submit | Action::Modify if !is_success => totals.refused += 1,
            Action::Hold | Action::Start if !is_success => totals.held += 1,
            Action::Wipe if is_success => {
                totals.receipts += 1;
                totals.gpus_wiped += details.gpus.len() as u64;
                if let Some(method) = details.scratch.as_ref().and_then(|it| it.method.as_deref()) {
                    *self.wipes.entry(method.to_owned()).or_default() += 1;
                }
            }
            Action::Deny if details.is_final => totals.denied_packets += details.packets,
            Action::Files if is_success => totals.files_recorded += details.count,
            Action::Files | Action::Damaged => {
                self.exceptions.add(exception(Kind::RecordGap, line.message.to_string()))
            }
            Action::Override => {
                totals.overrides += 1;
                let by =
                    details.admin.map(|uid| format!(" (by user id {uid})")).unwrap_or_default();
                self.exceptions.add(exception(Kind::Override, format!("{}{by}", &*line.message)));
            }
            Action::Command if details.event.is_some() => {
                let command = details.event.as_deref().unwrap_or_default();
                *self.commands.entry((line.user().to_owned(), command.to_owned())).or_default() +=
                    1;
            }
            Action::Doctor => {
                let key = (!details.canary, Rc::clone(&self.host));
                let (runs, failed) =
                    self.checks.get(&key).map_or((0, 0), |it| (it.runs, it.failed));
                let (runs, failed, host) =
                    (runs + 1, failed + u64::from(!is_success), self.host.to_string());
                let (canary, last_time, last_result) =
                    (details.canary, line.time, line.message.to_string());
                self.checks
                    .insert(key, Checks { host, canary, runs, failed, last_time, last_result });
            }
            Action::Policy if details.previous.is_some() => {
                let digest = line.policy.as_deref().unwrap_or_default().to_owned();
                let text = format!(
                    "from {:.12} to {digest}",
                    details.previous.as_deref().unwrap_or_default()
                );
                self.policy_changes
                    .push((digest, Event { time: line.time, host: self.host.to_string(), text }));
            }
            _ => {}
        }
        let is_verdict = matches!(
            line.action,
            Action::Submit | Action::Modify | Action::Hold | Action::Start | Action::Image
        );
        let unnamed = (is_verdict && !is_success && line.rules.is_empty()).then_some(NO_RULE);
        for rule in line.rules.iter().map(|rule| &**rule).chain(unnamed) {
            let (refusal, users) = self.refusals.entry(rule.to_owned()).or_insert_with(|| {
                let (rule, example) = (rule.to_owned(), line.message.to_string());
                (Refusal { rule, refused: 0, observed: 0, users: 0, example }, BTreeSet::new())
            });
            *if is_success { &mut refusal.observed } else { &mut refusal.refused } += 1;
            users.insert(line.user().to_owned());
        }
    }

    /// For each run that Slurm's accounting has seen start, once the log has been read.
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
            self.exceptions
                .add(Exception::new(Kind::NotInLog, Some(started), "", text).of(Some(job), user));
        }
    }

    fn judge_chain(&mut self, host: &HostReport) {
        let mut add =
            |kind, text| self.exceptions.add(Exception::new(kind, None, &host.end.host, text));
        host.findings.iter().for_each(|finding| add(Kind::BrokenChain, finding.to_string()));
        if host.findings_left_out > 0 {
            add(Kind::BrokenChain, format!("and {} more finding(s)", host.findings_left_out));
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
        let Self { mut site, mut totals, mut jobs, mut exceptions, .. } = self;
        let (period, targets) =
            (site.period, site.policy.as_ref().map(|it| it.report).unwrap_or_default());
        jobs.finish(&site, &mut exceptions);
        for (profile, count, _) in jobs.by_profile() {
            totals.jobs += count;
            totals.sensitive_jobs += count * u64::from(profile.is_sensitive);
            totals.confined_jobs += count * u64::from(profile.is_confined);
        }
        for (what, span) in self.observed.within(period) {
            let text = format!(
                "{what} was only observed for {}, until {:.0}",
                crate::page::duration(span.seconds()),
                span.until
            );
            exceptions.add(Exception::new(Kind::ObserveMode, Some(span.from), "", text));
        }

        let end = if site.is_live { site.now } else { site.now.min(self.newest_time) };
        let span = period.clip(self.first_time, end);
        if end < period.until {
            site.not_checked.push(format!("The log ends at {end:.0}, before the period does."));
        }
        if self.first_time > period.from && self.first_time < Timestamp::MAX {
            site.not_checked.push(format!("The log begins only at {:.0}.", self.first_time));
        }
        let incidents = span.map(|span| self.incidents.within(&span, &targets)).unwrap_or_default();
        for it in incidents.iter().filter(|it| it.past_target && it.returned_at.is_none()) {
            let text = format!(
                "still out of service after the repair target of {} h: {}",
                targets.repair_hours, it.cause
            );
            exceptions.add(Exception::new(
                Kind::RepairOverdue,
                Some(it.drained_at),
                &it.node,
                text,
            ));
        }
        governance::add_open_stores(&site, &mut exceptions);
        let trust = self.trust.finish(&mut exceptions);
        exceptions.listed.sort_by_key(|it| (it.kind, it.time, it.job));

        let refusals =
            self.refusals.into_values().map(|(it, users)| Refusal { users: users.len(), ..it });
        let mut refusals = Vec::from_iter(refusals);
        refusals.sort_by_key(|it| std::cmp::Reverse(it.refused + it.observed));
        // Each host records the same change.
        self.policy_changes.sort_by_key(|(_, event)| event.time);
        self.policy_changes.dedup_by(|later, earlier| later.0 == earlier.0);
        let commands = self.commands.into_iter().map(|((user, command), count)| Commands {
            user,
            command,
            count,
        });

        for (class, user) in self.governance.members(site.now) {
            site.members.entry(class.to_owned()).and_modify(|it| _ = it.insert(user.to_owned()));
        }
        self.governance.steps.sort_by_key(|step| step.time);

        let mut report = Report {
            version: 1,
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
            availability: incidents::availability(
                &incidents,
                span,
                site.node_count.max(self.nodes.len()),
                &targets,
            ),
            incidents,
            policy_changes: self.policy_changes.into_iter().map(|(_, event)| event).collect(),
            commands: commands.collect(),
            checks: self.checks.into_values().collect(),
            controls: Vec::new(),
            hosts: hosts.into_iter().map(|host| host.end).collect(),
            roles: site.roles,
            cluster: site.cluster,
            accounting_compared: accounted.is_ok(),
            not_checked: site.not_checked,
            jobs,
        };
        report.controls = controls::of(&report);
        report
    }
}
