//! Decides on a job again at its start, by today's policy. There are three places that do so:
//!
//! - [`on_controller`] has the current policy, and runs before any node is involved.
//! - [`on_first_node`] always asks slurmctld about the job and its nodes. It has the last word, as
//!   Slurm takes a PrologSlurmctld that crashed for a success.
//! - [`on_each_node`] asks nobody, so that a large job floods neither slurmctld nor the directory.

use jiff::Timestamp;
use sguard_access::{grants, groups};
use sguard_attest::verdicts;
use sguard_policy::{Admission, Class, Owner, Policy, Request, Snapshot, Stage, UserFacts, decide};
use sguard_policy_file::queued_job::request_of;
use sguard_policy_file::snapshot::read_snapshot;
use sguard_slurm::{QueueEntry, ScriptEnv, Stamp, comment, layout_of, partitions_of, patiently};
use sguard_slurm_config::SlurmConf;
use sguard_state::paths;
use sguard_types::{ClassName, Layout, Mode, Permit, Postures, Requirement};

use crate::Start;
use crate::background::beside;
use crate::not_started::{NotStarted, because, entry_of, unanswered};

/// Also gives the job's entry in the queue, if the decision needed it.
pub fn on_controller<'p>(
    job: &ScriptEnv,
    policy: &'p Policy,
) -> Result<(Admission<'p>, Option<QueueEntry>), NotStarted> {
    with_request(job, policy, granted_permits, |request| {
        let admission = decide(policy, &request)?;
        let Some(class) = admission.enforced() else { return Ok((admission, None)) };

        let found = || look_up_owner(job, class).map(|(facts, _)| facts);
        let owner = class.has_members().then(|| found().or_else(|| owner_in_snapshot(job, policy)));
        let owner = owner.as_ref().and_then(Option::as_ref).map_or(Owner::Unknown, Owner::from);
        let request = Request { owner, ..request };
        if request.permits.is_empty() && (class.is_plain() || is_as_submitted(job, policy, class)) {
            return Ok((decide(policy, &request)?, None));
        }

        // Postures never come from the snapshot, as no node can tell that its attestation has ended.
        let is_needed = class.enforces_node_requirements();
        let read_postures = || {
            is_needed
                .then(|| verdicts::postures_now(&job.nodes, policy.attestation.as_ref()))
                .transpose()
        };
        let conf = SlurmConf::here().unwrap_or_default();
        let (postures, placed) =
            beside(is_needed, read_postures, || read_placed(job, class, &conf));
        let postures = postures.map_err(because("its nodes' posture is unknown"))?;
        let ((entry, layout), request) =
            (placed?, Request { postures: postures.as_ref(), ..request });
        let admission = decide_placed(policy, class, request, &entry, &layout)?;
        Ok((admission, Some(entry)))
    })
}

/// Whether this very policy has admitted the job as it stands, and has no rule that the time of the
/// start or the nodes' hardware could break. Only the first node then needs to ask slurmctld.
fn is_as_submitted(job: &ScriptEnv, policy: &Policy, class: &Class) -> bool {
    stamp_of(job).is_some_and(|stamp| stamp.is_final && stamp.policy == policy.digest)
        && job.restart == Some(0)
        && class.agreement.is_none()
        && class.node_requires.is_empty()
        && !class.needs_node_facts()
}

/// The job's entry in the queue, and what its class needs to know of its nodes.
fn read_placed(
    job: &ScriptEnv,
    class: &Class,
    conf: &SlurmConf,
) -> Result<(QueueEntry, Layout), NotStarted> {
    let read_layout = |nodes: &[String]| {
        let with_facts = || layout_of(nodes, conf.node_count());
        patiently(|| if class.needs_node_facts() { with_facts() } else { partitions_of(nodes) })
    };
    let (layout, entry) = beside(true, || read_layout(&job.nodes), || entry_of(job.job));
    let entry = entry.map_err(unanswered)?;
    let layout = if entry.nodes == job.nodes { layout } else { read_layout(&entry.nodes) };
    Ok((entry, layout.map_err(unanswered)?))
}

pub fn on_first_node(Start { job, policy, conf, .. }: Start) -> Result<(), NotStarted> {
    with_request(job, policy, permits_in_comment, |request| {
        let Some(class) = decide(policy, &request)?.enforced() else { return Ok(()) };

        // If the directory is down or kept away from the nodes, the controller's check stands.
        let owner = class.has_members().then(|| look_up_owner(job, class)).flatten();
        let owner = owner.as_ref().filter(|(_, knows_groups)| *knows_groups);
        let owner = owner.map_or(request.owner, |(facts, _)| facts.into());
        let request = Request { owner, ..request };
        if class.is_plain() && request.permits.is_empty() {
            return Ok(decide(policy, &request).map(drop)?);
        }

        let (entry, layout) = read_placed(job, class, conf)?;
        let admission = decide_placed(policy, class, request, &entry, &layout)?;
        let is_attested =
            entry.admin_comment.get(comment::ATTESTED) == Some(job.restart.unwrap_or(0));
        if needs_attestation(&admission) && !is_attested && !is_posture_waived(job, &entry) {
            let cause = "the controller has not confirmed that its nodes are attested";
            return Err(NotStarted::Controller(cause.into()));
        }
        Ok(())
    })
}

/// `postures` has this node's, once that has been measured.
pub fn on_each_node<'p>(
    job: &ScriptEnv,
    policy: &'p Policy,
    postures: Option<&Postures>,
) -> Result<Admission<'p>, NotStarted> {
    with_request(job, policy, permits_in_comment, |request| {
        Ok(decide(policy, &Request { postures, ..request })?)
    })
}

pub fn stamp_of(job: &ScriptEnv) -> Option<&Stamp> {
    job.stamp.as_ref().ok()?.as_ref()
}

/// Whether the controller has let the job start by another policy than this node's.
pub fn has_other_policy(Start { job, policy, .. }: Start) -> Result<bool, NotStarted> {
    let noted = entry_of(job.job).map_err(unanswered)?.admin_comment.get(comment::POLICY);
    let admitted_by = noted.as_ref().or(stamp_of(job).map(|stamp| &stamp.policy));
    Ok(admitted_by.is_some_and(|digest| !policy.digest.starts_with(digest)))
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

/// Has `judge` decide on what Slurm tells a prolog of the job. A job that has no stamp was queued
/// before sguard was enabled, and gets its account's class or the default one.
fn with_request<T>(
    job: &ScriptEnv,
    policy: &Policy,
    read_permits: fn(&ScriptEnv) -> Result<Vec<Permit>, NotStarted>,
    judge: impl Fn(Request) -> Result<T, NotStarted>,
) -> Result<T, NotStarted> {
    if policy.enforces_any() {
        let remedy = "submit it again";
        job.stamp.as_ref().map_err(|it| NotStarted::Job { problem: it.to_string(), remedy })?;
        if job.partition.is_none() {
            return Err(NotStarted::Host("Slurm did not name the job's partition".into()));
        }
    }
    let stamp = stamp_of(job);
    let request = || Request {
        stage: Stage::Existing,
        class: stamp.and_then(|stamp| stamp.class.as_ref()).map(ClassName::as_str),
        account: job.account.as_deref(),
        owner: Owner::CheckedByController,
        partition: job.partition.as_deref(),
        starts_at: Some(Timestamp::now()),
        was_enforced: stamp.is_some_and(|stamp| stamp.mode == Mode::Enforce),
        is_open_ended: stamp.is_some_and(|stamp| stamp.is_open_ended),
        ..Request::default()
    };
    // Few jobs depend on a grant, so grants are read only for a job that is refused without them.
    match judge(request()) {
        Err(refused @ NotStarted::Policy(_)) => match &read_permits(job)?[..] {
            [] => Err(refused),
            permits => judge(Request { permits, ..request() }),
        },
        other => other,
    }
}

fn granted_permits(job: &ScriptEnv) -> Result<Vec<Permit>, NotStarted> {
    grants::permits_here(job.uid).map_err(because("the grants cannot be read"))
}

/// The controller's prolog leaves a job's permits in its AdminComment for the nodes.
fn permits_in_comment(job: &ScriptEnv) -> Result<Vec<Permit>, NotStarted> {
    Ok(entry_of(job.job).map_err(unanswered)?.admin_comment.all(comment::PERMIT))
}

/// Decides with all that the queue shows of the job: its nodes, GPUs, QOS and time limit.
fn decide_placed<'p>(
    policy: &'p Policy,
    class: &Class,
    known: Request,
    entry: &QueueEntry,
    layout: &Layout,
) -> Result<Admission<'p>, NotStarted> {
    let request = Request {
        class: known.class,
        partition: known.partition,
        was_enforced: known.was_enforced,
        owner: known.owner,
        permits: known.permits,
        is_open_ended: known.is_open_ended,
        postures: known.postures,
        ..request_of(entry, Some(class), layout, known.starts_at.unwrap_or_else(Timestamp::now))
    };
    Ok(decide(policy, &request)?)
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
    policy.controller.trusts(facts.checked()?, sguard_sys::now()).then_some(facts)
}

fn snapshot() -> Option<Snapshot> {
    read_snapshot(&paths::snapshot(SlurmConf::here().ok()?.state_save_location())).ok()
}
