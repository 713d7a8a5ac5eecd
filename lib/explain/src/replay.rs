//! What a policy would make of past jobs, or of the jobs in the queue.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use sguard_access::people::People;
use sguard_access::queued_job::decide_queued;
use sguard_policy::{Admission, Owner, Policy, Reason, Refusal, Request, Stage, decide};
use sguard_policy_file::Loaded;
use sguard_slurm::sacct::{COMMAND, PastJob, read_jobs};
use sguard_slurm::{QueueEntry, read_layout};
use sguard_types::ClassName;
use sguard_types::text::listed;

/// Every class is judged as if enforced.
#[derive(Default)]
pub struct Replay {
    pub jobs: u64,
    pub refused: u64,
    /// The refused jobs that are running.
    pub running: Vec<String>,
    pub admitted: BTreeMap<ClassName, u64>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct Refused<'a> {
    pub job: &'a str,
    pub user: &'a str,
    pub account: Option<&'a str>,
}

impl Replay {
    fn count(&mut self, decision: &Result<Admission, Refusal>, on_reason: impl FnMut(&Reason)) {
        self.jobs += 1;
        match decision.as_ref().map(Admission::name) {
            Ok(Some(class)) => *self.admitted.entry(class.clone()).or_default() += 1,
            Ok(None) => {}
            Err(refusal) => {
                self.refused += 1;
                refusal.reasons.iter().for_each(on_reason);
            }
        }
    }
}

pub fn of_queue(policy: &Policy, mut on_reason: impl FnMut(&Reason, Refused)) -> Result<Replay> {
    let (jobs, layout) = (QueueEntry::unfinished()?, read_layout()?);
    let (mut people, mut replay) = (People::new(policy)?, Replay::default());
    for job in &jobs {
        let owner = people.with_uid(job.uid)?;
        let user = owner.name.clone().unwrap_or_else(|| job.uid.to_string());
        let decision = decide_queued(policy, job, owner, &layout, true);
        let refused = Refused { job: &job.label, user: &user, account: job.account.as_deref() };
        replay.count(&decision, |reason| on_reason(reason, refused));
        if decision.is_err() && !job.is_pending() {
            replay.running.push(job.label.clone());
        }
    }
    if !rustix::process::geteuid().is_root() {
        let warning = "Slurm shows a user only their own jobs; run this with sudo to judge all";
        replay.warnings.push(warning.into());
    }
    Ok(replay)
}

/// `input` is the output of [`COMMAND`].
pub fn of_sacct(
    policy: &Policy,
    input: impl Read,
    mut on_reason: impl FnMut(&Reason, Refused),
) -> Result<Replay> {
    let (mut people, mut replay) = (People::new(policy)?, Replay::default());
    let (mut unknown_users, now) = (BTreeSet::new(), Timestamp::now());
    let old_default = Loaded::live(None).ok().and_then(|loaded| loaded.policy.default_class);
    if let Some(old) = old_default.as_ref().filter(|_| old_default != policy.default_class) {
        let effect = "are taken to have named no class";
        replay.warnings.push(format!("jobs of class \"{old}\", today's default, {effect}"));
    }
    let default = old_default.as_ref().or(policy.default_class.as_ref()).map(ClassName::as_str);
    let judge = |PastJob { id, user, mut options, .. }| {
        let facts = people.named(&user).map_err(|error| error.to_string())?;
        unknown_users.extend(facts.is_none().then(|| user.clone()));
        let groups = &facts.map(|facts| facts.groups.clone()).unwrap_or_default();
        // The user did not choose the default class, so an account may give the job another.
        options.class.take_if(|class| Some(class.as_str()) == default);
        let request = Request::of(&options, Owner::Known { name: Some(&user), groups }, now);
        let request = Request { stage: Stage::Existing, is_strict: true, ..request };
        let refused = Refused { job: &id, user: &user, account: request.account };
        replay.count(&decide(policy, &request), |reason| on_reason(reason, refused));
        Ok(())
    };
    let reader = read_jobs(input, judge).map_err(anyhow::Error::msg)?;
    ensure!(reader.has_header(), "there is no header of sacct's; use `{COMMAND}`");
    if let missing @ [_, ..] = reader.missing().as_slice() {
        let missing = listed(missing);
        replay.warnings.push(format!("what needs these columns was not judged: {missing}"));
    }
    if !unknown_users.is_empty() {
        let users = listed(unknown_users);
        replay.warnings.push(format!("unknown on this host, so in no group: {users}"));
    }
    Ok(replay)
}
