//! The decision at the start, on today's policy and the job as Slurm has placed it.

use jiff::Timestamp;
use sguard_access::{grants, groups};
use sguard_attest::verdicts;
use sguard_policy::{Admission, Class, Owner, Policy, Request, Snapshot, Stage, UserFacts, decide};
use sguard_slurm::{QueueEntry, ScriptEnv, Stamp, comment, read_layout};
use sguard_types::{ClassName, Layout, Mode, Permit, Postures, Requirement};

use crate::stop::Stop;
use crate::{side_by_side, side_by_side_if};

#[derive(Clone, Copy)]
pub enum Vantage<'a> {
    /// With what `sguard-controld` knows: the nodes, and the owner's groups if the directory is down.
    Controller(&'a dyn Fn() -> Option<Snapshot>),
    /// Repeats the controller's work, as Slurm takes a PrologSlurmctld that crashed for a success.
    FirstNode,
    /// Asks nobody, so that a large job does not flood slurmctld or the directory.
    /// With the node's own posture, once that is measured.
    OtherNode(Option<&'a Postures>),
}

pub struct Passed<'p> {
    pub admission: Admission<'p>,
    /// If the class's rules made it necessary to ask.
    pub entry: Option<QueueEntry>,
}

pub fn stamp_of(job: &ScriptEnv) -> Option<&Stamp> {
    job.stamp.as_ref().ok()?.as_ref()
}

pub fn needs_attestation(admission: &Admission) -> bool {
    admission.enforced().is_some_and(|class| class.node_requires.contains(&Requirement::Attested))
}

/// Nothing keeps an observed class's jobs to fit nodes, so one that was queued under enforcement
/// would be sent back without end. Only the controller can tell: a node's policy may be an old one.
pub fn is_posture_waived(job: &ScriptEnv, entry: &QueueEntry) -> bool {
    entry.admin_comment.get(comment::OBSERVED) == Some(job.restart.unwrap_or(0))
}

/// Few jobs rest on a grant, so only one that is refused without is worth the look-up.
pub fn recheck<'p>(
    job: &ScriptEnv,
    policy: &'p Policy,
    vantage: Vantage,
) -> Result<Passed<'p>, Stop> {
    let refusal = match judge(job, policy, vantage, &[]) {
        Err(Stop::Policy(refusal)) => refusal,
        other => return other,
    };
    let unread = |error| Stop::host("the grants cannot be read", error);
    let permits = match vantage {
        Vantage::Controller(_) => Some(grants::permits_here(job.uid).map_err(unread)?),
        // The controller leaves them there for the nodes.
        _ => QueueEntry::of(job.job).ok().map(|it| it.admin_comment.all(comment::PERMIT)),
    };
    match permits.filter(|permits| !permits.is_empty()) {
        Some(permits) => judge(job, policy, vantage, &permits),
        None => Err(Stop::Policy(refusal)),
    }
}

/// A job without a stamp was queued before sguard came, and gets its account's class or the default.
fn judge<'p>(
    job: &ScriptEnv,
    policy: &'p Policy,
    vantage: Vantage,
    permits: &[Permit],
) -> Result<Passed<'p>, Stop> {
    if policy.enforces_any() {
        job.stamp.as_ref().map_err(|error| Stop::Host(error.to_string()))?;
        job.partition
            .as_ref()
            .ok_or(Stop::Host("Slurm did not name the job's partition".into()))?;
    }
    let (stamp, now) = (stamp_of(job), Timestamp::now());
    let known = Request {
        stage: Stage::Existing,
        class: stamp.and_then(|stamp| stamp.class.as_ref()).map(ClassName::as_str),
        account: job.account.as_deref(),
        owner: Owner::CheckedByController,
        partition: job.partition.as_deref(),
        starts_at: Some(now),
        was_enforced: stamp.is_some_and(|stamp| stamp.mode == Mode::Enforce),
        permits,
        postures: if let Vantage::OtherNode(own) = vantage { own } else { None },
        is_open_ended: stamp.is_some_and(|stamp| stamp.is_open_ended),
        ..Request::default()
    };
    let admission = decide(policy, &known)?;
    let Some(class) = admission.enforced().filter(|_| !matches!(vantage, Vantage::OtherNode(_)))
    else {
        return Ok(Passed { admission, entry: None });
    };

    let facts = owner_facts(job, policy, class, vantage);
    let owner = match (&facts, vantage) {
        (Some(facts), _) => facts.into(),
        // The directory is down, or the site keeps it away from its nodes.
        (None, Vantage::FirstNode) => Owner::CheckedByController,
        (None, _) => Owner::Unknown,
    };
    if class.is_plain() && permits.is_empty() {
        let admission = decide(policy, &Request { owner, ..known })?;
        return Ok(Passed { admission, entry: None });
    }
    let unanswered = |error| Stop::host("slurmctld did not describe the job", error);
    let ask_for_job = || QueueEntry::of(job.job).map_err(unanswered);
    let judge = |entry: &QueueEntry, layout: &Layout, postures: Option<&Postures>| {
        let Request { class: name, partition, was_enforced, is_open_ended, .. } = known;
        let placed = sguard_policy_file::queued_job::request_of(entry, Some(class), layout, now);
        decide(
            policy,
            &Request {
                class: name,
                partition,
                was_enforced,
                owner,
                permits,
                is_open_ended,
                postures,
                ..placed
            },
        )
    };
    let Vantage::Controller(snapshot) = vantage else {
        let (layout, entry) = side_by_side(read_layout, ask_for_job);
        let entry = entry?;
        let admission = judge(&entry, &layout.map_err(unanswered)?, None)?;
        let is_vouched_for =
            entry.admin_comment.get(comment::ATTESTED) == Some(job.restart.unwrap_or(0));
        if needs_attestation(&admission) && !is_vouched_for && !is_posture_waived(job, &entry) {
            return Err(Stop::Host(
                "the controller has not confirmed that its nodes are attested".into(),
            ));
        }
        return Ok(Passed { admission, entry: Some(entry) });
    };
    // Never from the snapshot: no node can tell that its attestation has ended.
    let is_asked = class.enforces_node_requirements();
    let ask_for_nodes = || verdicts::postures_now(&job.nodes, policy.attestation.as_ref());
    let (postures, entry) =
        side_by_side_if(is_asked, || is_asked.then(ask_for_nodes).transpose(), ask_for_job);
    let postures = postures.map_err(|error| Stop::host("its nodes' posture is unknown", error))?;
    let (entry, postures) = (entry?, postures.as_ref());
    // A list of all nodes is dear. One that is seconds old will do for a pass, as the first node
    // judges again.
    let recent = snapshot().map(|snapshot| snapshot.layout);
    let recent = recent.filter(|it| entry.nodes.iter().all(|node| it.nodes.contains_key(node)));
    let admission = match recent.map(|layout| judge(&entry, &layout, postures)) {
        Some(Ok(admission)) => admission,
        _ => judge(&entry, &read_layout().map_err(unanswered)?, postures)?,
    };
    Ok(Passed { admission, entry: Some(entry) })
}

/// `None` if there is no need to know, or this host cannot find out.
fn owner_facts(
    job: &ScriptEnv,
    policy: &Policy,
    class: &Class,
    vantage: Vantage,
) -> Option<UserFacts> {
    if !class.has_members() {
        return None;
    }
    let look_up = || {
        let gids = groups::resolve(class.groups.iter().flatten().map(String::as_str)).ok()?;
        let is_blind =
            matches!(vantage, Vantage::FirstNode) && class.groups.is_some() && gids.is_empty();
        groups::facts(job.uid, &gids).ok().filter(|facts| facts.name.is_some() && !is_blind)
    };
    match vantage {
        Vantage::Controller(snapshot) => look_up().or_else(|| {
            let facts = snapshot()?.users.remove(&job.uid)?;
            policy.controller.trusts(facts.checked_at, Timestamp::now()).then_some(facts)
        }),
        _ => look_up(),
    }
}
