//! The decision on one job, queued or made up, with warnings about what the decision cannot see.

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use rustix::process::geteuid;
use sguard_access::grants;
use sguard_access::people::{People, default_account};
use sguard_access::queued_job::decide_queued;
use sguard_attest::verdicts;
use sguard_policy::{Admission, Demand, Policy, Reason, ReasonKind, Refusal, Request, decide};
use sguard_slurm::{Error, QueueEntry, comment, read_layout};
use sguard_slurm_config::SlurmConf;
use sguard_types::text::printable;
use sguard_types::{JobOptions, Requirement, TimeLimit, host_list};

pub struct Judged<'p> {
    pub decision: Result<Admission<'p>, Refusal>,
    pub warnings: Vec<String>,
}

/// Judges a job in the queue as its start would. `id` is such as `12` or `12_3`.
pub fn queued<'p>(policy: &'p Policy, id: &str) -> Result<Judged<'p>> {
    let (mut people, job) = (People::new(policy)?, find(id)?);
    let decision = decide_queued(policy, &job, people.with_uid(job.uid)?, &read_layout()?, false);
    let admission = decision.as_ref().ok();
    let warnings = [
        admission.and_then(|_| last_note(&job)),
        avoided_nodes(&job),
        admission.and_then(|admission| too_long_for_a_permit(&job, admission)),
    ];
    Ok(Judged { decision, warnings: warnings.into_iter().flatten().collect() })
}

/// Judges `options` as if the user `uid` submitted them now.
pub fn made_up<'p>(policy: &'p Policy, uid: u32, mut options: JobOptions) -> Result<Judged<'p>> {
    let (mut people, mut warnings) = (People::new(policy)?, Vec::new());
    let from_slurm = default_account(uid).and_then(|account| Ok((read_layout()?, account)));
    if let Err(error) = &from_slurm {
        warnings.push(format!("nodes and the default account were left out: {error}"));
    }
    let (layout, default_account) = from_slurm.ok().unzip();
    options.account = options.account.or(default_account.flatten());
    options.home = sguard_sys::users::home(uid).and_then(|home| home.to_str().map(String::from));
    let request = Request {
        layout: layout.as_ref(),
        permits: &grants::permits_here(uid).unwrap_or_default(),
        ..Request::of(&options, people.with_uid(uid)?.into(), Timestamp::now())
    };
    let decision = decide(policy, &request);
    let is_about_members = |reason: &Reason| reason.kind == ReasonKind::NotAMember;
    match &decision {
        Ok(admission) => warnings.extend(wait_for_nodes(policy, admission, &request)),
        Err(refusal) if !geteuid().is_root() && refusal.reasons.iter().any(is_about_members) => {
            warnings.push("grants are left out; `sbatch --test-only` counts them".into());
        }
        Err(_) => {}
    }
    Ok(Judged { decision, warnings })
}

/// Slurm gives the same answer for a job that it hides from the caller and for an unknown job.
fn find(name: &str) -> Result<QueueEntry> {
    QueueEntry::named(name).map_err(|error| match &error {
        Error::Command { cause, .. } if !cause.contains("Invalid job id") => error.into(),
        Error::Command { .. } | Error::NoSuchJob(_) => {
            let or_hidden = if geteuid().is_root() { "" } else { ", or it is not yours" };
            anyhow!("there is no job {} in the queue{or_hidden}", printable(name, 64))
        }
        _ => error.into(),
    })
}

/// The queue shows neither a job's stamp nor the nodes that the job will get, so an admitted job can
/// still be held. The note in its AdminComment says why it was held before.
fn last_note(job: &QueueEntry) -> Option<String> {
    let note = printable(job.admin_comment.note()?, 700);
    if job.admin_comment.is_waiting() {
        return Some(format!("the job is {note}"));
    }
    if note.starts_with(comment::REQUEUED) {
        return Some(format!("the job was {note}"));
    }
    let why = "because of the nodes that it gets or because its class was enforced at submission";
    Some(format!("the job can be held again, {why}. At its last start it was {note}"))
}

fn avoided_nodes(job: &QueueEntry) -> Option<String> {
    let avoided = job.admin_comment.get(comment::AVOIDED).unwrap_or_default();
    (job.is_pending() && !avoided.is_empty()).then(|| {
        let nodes = printable(&host_list::compress(&avoided), 300);
        format!("the job is kept off {nodes}, which are unfit for it; it waits if no other nodes would do")
    })
}

fn too_long_for_a_permit(job: &QueueEntry, admission: &Admission) -> Option<String> {
    let permit = admission.permits.iter().min_by_key(|permit| permit.until)?;
    let left = TimeLimit::at_most(permit.until.duration_since(Timestamp::now()));
    (job.is_pending() && job.time_limit > left).then(|| {
        format!("the job would outlast {}, and will be held if it has a --time", permit.title())
    })
}

fn wait_for_nodes(policy: &Policy, admission: &Admission, request: &Request) -> Option<String> {
    let layout = request.layout?;
    let class = admission.class.filter(|(_, class)| class.enforces_node_requirements())?;
    let needs_attestation = class.1.node_requires.contains(&Requirement::Attested);
    let is_controller =
        || Some(SlurmConf::here().ok()?.is_controller(&sguard_sys::host_name().ok()?));
    if needs_attestation && !(geteuid().is_root() && is_controller()?) {
        let warning =
            "only root on the controller can tell whether it would wait for attested nodes";
        return Some(warning.into());
    }
    let attestation = policy.attestation.as_ref().filter(|_| needs_attestation);
    let postures = verdicts::postures_now(&[], attestation).ok()?;
    let partition = admission.defaults.partition.or(request.partition)?;
    let demand =
        Demand { partition, count: 1, named: request.nodes, excluded: &Default::default() };
    let fitness = policy.fitness(class, partition.split(','), layout, &postures);
    let reason = fitness.nodes_to_avoid(demand).err()?;
    Some(format!("a batch job would wait, and any other be refused: {}", reason.problem))
}
