//! Decides on a job again at its start, by today's policy. There are three places that do so:
//!
//! - [`on_controller`] knows everything, and runs before any node is involved.
//! - [`on_first_node`] repeats that, as Slurm takes a PrologSlurmctld that crashed for a success.
//! - [`on_each_node`] asks nobody, so that a large job floods neither slurmctld nor the directory.

use std::thread;

use jiff::Timestamp;
use sguard_access::{grants, groups};
use sguard_attest::verdicts;
use sguard_policy::{Admission, Class, Owner, Policy, Request, Snapshot, Stage, UserFacts, decide};
use sguard_policy_file::queued_job::request_of;
use sguard_policy_file::snapshot::read_snapshot;
use sguard_slurm::{QueueEntry, ScriptEnv, Stamp, comment, read_layout};
use sguard_slurm_config::SlurmConf;
use sguard_state::paths;
use sguard_types::{ClassName, Layout, Mode, Permit, Postures, Requirement};

use crate::background::Background;
use crate::not_started::NotStarted;

/// Also gives the job's entry in the queue, if the decision needed it.
pub fn on_controller<'p>(
    job: &ScriptEnv,
    policy: &'p Policy,
) -> Result<(Admission<'p>, Option<QueueEntry>), NotStarted> {
    let permits =
        || grants::permits_here(job.uid).map_err(NotStarted::because("the grants cannot be read"));
    with_permits(permits, |permits| {
        let request = from_environment(job, policy, permits)?;
        let admission = decide(policy, &request)?;
        let Some(class) = admission.enforced() else { return Ok((admission, None)) };

        let owner = class.has_members().then(|| {
            look_up_owner(job, class)
                .map(|(facts, _)| facts)
                .or_else(|| owner_in_snapshot(job, policy))
        });
        let owner = owner.flatten();
        let request =
            Request { owner: owner.as_ref().map_or(Owner::Unknown, Owner::from), ..request };
        if class.is_plain() && permits.is_empty() {
            return Ok((decide(policy, &request)?, None));
        }

        // Postures never come from the snapshot, as no node can tell that its attestation has ended.
        let is_needed = class.enforces_node_requirements();
        let read_postures =
            || is_needed.then(|| verdicts::postures_now(&job.nodes, policy.attestation.as_ref()));
        let (postures, entry) = beside_queue_entry(job, is_needed, read_postures);
        let postures =
            postures.transpose().map_err(NotStarted::because("its nodes' posture is unknown"))?;
        let (entry, request) = (entry?, Request { postures: postures.as_ref(), ..request });

        // To list all nodes is slow. The snapshot's list is seconds old, and will do to admit the
        // job, as the first node decides again.
        let recent = snapshot().map(|snapshot| snapshot.layout);
        let recent =
            recent.filter(|layout| entry.nodes.iter().all(|node| layout.nodes.contains_key(node)));
        let admission = match recent
            .map(|layout| decide_placed(policy, class, request, &entry, &layout))
        {
            Some(Ok(admission)) => admission,
            _ => {
                decide_placed(policy, class, request, &entry, &read_layout().map_err(unanswered)?)?
            }
        };
        Ok((admission, Some(entry)))
    })
}

pub fn on_first_node(job: &ScriptEnv, policy: &Policy) -> Result<(), NotStarted> {
    with_permits(
        || Ok(permits_in_comment(job)),
        |permits| {
            let request = from_environment(job, policy, permits)?;
            let Some(class) = decide(policy, &request)?.enforced() else { return Ok(()) };

            // If the directory is down or kept away from the nodes, the controller's check stands.
            let owner = class.has_members().then(|| look_up_owner(job, class)).flatten();
            let owner = owner.as_ref().filter(|(_, knows_groups)| *knows_groups);
            let request = Request {
                owner: owner.map_or(request.owner, |(facts, _)| facts.into()),
                ..request
            };
            if class.is_plain() && permits.is_empty() {
                return Ok(decide(policy, &request).map(drop)?);
            }

            let (layout, entry) = beside_queue_entry(job, true, read_layout);
            let entry = entry?;
            let admission =
                decide_placed(policy, class, request, &entry, &layout.map_err(unanswered)?)?;
            let is_attested =
                entry.admin_comment.get(comment::ATTESTED) == Some(job.restart.unwrap_or(0));
            if needs_attestation(&admission) && !is_attested && !is_posture_waived(job, &entry) {
                return Err(NotStarted::Host(
                    "the controller has not confirmed that its nodes are attested".into(),
                ));
            }
            Ok(())
        },
    )
}

/// `postures` has this node's, once that has been measured.
pub fn on_each_node<'p>(
    job: &ScriptEnv,
    policy: &'p Policy,
    postures: Option<&Postures>,
) -> Result<Admission<'p>, NotStarted> {
    with_permits(
        || Ok(permits_in_comment(job)),
        |permits| {
            Ok(decide(policy, &Request { postures, ..from_environment(job, policy, permits)? })?)
        },
    )
}

pub fn stamp_of(job: &ScriptEnv) -> Option<&Stamp> {
    job.stamp.as_ref().ok()?.as_ref()
}

pub fn needs_attestation(admission: &Admission) -> bool {
    admission.enforced().is_some_and(|class| class.node_requires.contains(&Requirement::Attested))
}

/// Whether the controller says that the job's class is now only observed. Nothing keeps such a job
/// to nodes that meet `node_requires`, so one that was submitted under enforcement would be
/// requeued without end. A node cannot tell by itself, as its policy may be an old one.
pub fn is_posture_waived(job: &ScriptEnv, entry: &QueueEntry) -> bool {
    entry.admin_comment.get(comment::OBSERVED) == Some(job.restart.unwrap_or(0))
}

/// Few jobs depend on a grant, so grants are read only for a job that is refused without them.
fn with_permits<T>(
    read_permits: impl FnOnce() -> Result<Vec<Permit>, NotStarted>,
    judge: impl Fn(&[Permit]) -> Result<T, NotStarted>,
) -> Result<T, NotStarted> {
    match judge(&[]) {
        Err(refused @ NotStarted::Policy(_)) => match &read_permits()?[..] {
            [] => Err(refused),
            permits => judge(permits),
        },
        other => other,
    }
}

/// The controller's prolog leaves a job's permits in its AdminComment for the nodes.
fn permits_in_comment(job: &ScriptEnv) -> Vec<Permit> {
    QueueEntry::of(job.job)
        .map(|entry| entry.admin_comment.all(comment::PERMIT))
        .unwrap_or_default()
}

/// What Slurm tells a prolog of the job. A job that has no stamp was queued before sguard was
/// enabled, and gets its account's class or the default one.
fn from_environment<'a>(
    job: &'a ScriptEnv,
    policy: &Policy,
    permits: &'a [Permit],
) -> Result<Request<'a>, NotStarted> {
    if policy.enforces_any() {
        job.stamp.as_ref().map_err(|error| NotStarted::Host(error.to_string()))?;
        job.partition
            .as_ref()
            .ok_or(NotStarted::Host("Slurm did not name the job's partition".into()))?;
    }
    let stamp = stamp_of(job);
    Ok(Request {
        stage: Stage::Existing,
        class: stamp.and_then(|stamp| stamp.class.as_ref()).map(ClassName::as_str),
        account: job.account.as_deref(),
        owner: Owner::CheckedByController,
        partition: job.partition.as_deref(),
        starts_at: Some(Timestamp::now()),
        was_enforced: stamp.is_some_and(|stamp| stamp.mode == Mode::Enforce),
        permits,
        is_open_ended: stamp.is_some_and(|stamp| stamp.is_open_ended),
        ..Request::default()
    })
}

/// Decides with all that the queue shows of the job: its nodes, GPUs, QOS and time limit.
fn decide_placed<'p>(
    policy: &'p Policy,
    class: &Class,
    known: Request,
    entry: &QueueEntry,
    layout: &Layout,
) -> Result<Admission<'p>, NotStarted> {
    let placed =
        request_of(entry, Some(class), layout, known.starts_at.unwrap_or_else(Timestamp::now));
    let Request { class, partition, was_enforced, owner, permits, is_open_ended, postures, .. } =
        known;
    Ok(decide(
        policy,
        &Request {
            class,
            partition,
            was_enforced,
            owner,
            permits,
            is_open_ended,
            postures,
            ..placed
        },
    )?)
}

/// Runs `other` while slurmctld is asked about the job.
fn beside_queue_entry<T: Send>(
    job: &ScriptEnv,
    is_slow: bool,
    other: impl FnOnce() -> T + Send,
) -> (T, Result<QueueEntry, NotStarted>) {
    thread::scope(|scope| {
        let (other, entry) = (Background::start(scope, is_slow, other), QueueEntry::of(job.job));
        (other.wait(), entry.map_err(unanswered))
    })
}

fn unanswered(error: sguard_slurm::Error) -> NotStarted {
    NotStarted::because("slurmctld did not describe the job")(error)
}

/// `None` if the directory does not know the job's owner. The flag is false if the class names
/// groups, and the directory knows none of them.
fn look_up_owner(job: &ScriptEnv, class: &Class) -> Option<(UserFacts, bool)> {
    let gids = groups::resolve(class.groups.iter().flatten().map(String::as_str)).ok()?;
    let facts = groups::facts(job.uid, &gids).ok().filter(|facts| facts.name.is_some())?;
    Some((facts, class.groups.is_none() || !gids.is_empty()))
}

/// What `sguard-controld` last found, for when the directory is down.
fn owner_in_snapshot(job: &ScriptEnv, policy: &Policy) -> Option<UserFacts> {
    let facts = snapshot()?.users.remove(&job.uid)?;
    policy.controller.trusts(facts.checked_at, Timestamp::now()).then_some(facts)
}

fn snapshot() -> Option<Snapshot> {
    read_snapshot(&paths::snapshot(SlurmConf::here().ok()?.state_save_location())).ok()
}
