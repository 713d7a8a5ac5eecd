//! The audit record of a job's start on this node, or of its refusal.

use std::io;

use sguard_audit::event::{Agreement, Start, Stores};
use sguard_audit::{Event, Outcome, Record, Spool};
use sguard_confine::stores::Arrangement;
use sguard_policy::{Policy, Reason};
use sguard_slurm::{Node, ScriptEnv};
use sguard_state::job_record::JobRecord;
use sguard_types::text::{counted, printable};
use sguard_types::{Access, Egress, Protections, Scratch, ScratchMethod};

use crate::decision::stamp_of;
use crate::not_started::{NO_LOG, NotStarted, because};
use crate::posture::Measured;

/// How many bytes of store names go in one record. Each name can appear in it twice.
const NAMES_BYTES: usize = 3 << 10;

pub struct Prepared {
    pub protections: Protections,
    pub stores: Arrangement,
    pub measured: Option<Measured>,
}

/// Records the job's start, or why it does not start. If `[audit] when_full` says so, a job whose
/// start cannot be recorded does not start.
pub fn write(
    job: &ScriptEnv,
    node: &Node,
    policy: Option<&Policy>,
    record: &JobRecord,
    mut prepared: Result<Prepared, NotStarted>,
) -> Result<(), NotStarted> {
    let class = policy.zip(record.class.as_ref()).and_then(|(it, name)| it.classes.get(name));
    let when_full = policy.map(|policy| policy.audit).unwrap_or_default().when_full;
    let needs_record = when_full.refuses(class, record.mode);
    if let Some(dir) = needs_record.then(|| sguard_audit::full_dir(false)).flatten() {
        prepared =
            prepared.and(Err(NotStarted::Host(format!("{NO_LOG}: the disk of {dir} is full"))));
    }
    if needs_record && prepared.is_ok() {
        match append(job, node, policy, record, &prepared, Spool::append_to_disk) {
            Ok(()) => return Ok(()),
            Err(error) => prepared = Err(because(NO_LOG)(error)),
        }
    }
    // The spool counts a record that it loses.
    let _ = append(job, node, policy, record, &prepared, Spool::append);
    prepared.map(drop)
}

/// For a run that gets no job record. Without this, the report would miss the node's records.
pub fn write_refusal(
    job: &ScriptEnv,
    node: &Node,
    policy: Option<&Policy>,
    record: &JobRecord,
    reason: NotStarted,
) {
    // The spool counts a record that it loses.
    let _ = append(job, node, policy, record, &Err(reason), Spool::append);
}

fn append(
    job: &ScriptEnv,
    node: &Node,
    policy: Option<&Policy>,
    record: &JobRecord,
    prepared: &Result<Prepared, NotStarted>,
    write: fn(&Spool, &Record) -> io::Result<()>,
) -> io::Result<()> {
    let (outcome, mut message) = match prepared {
        Ok(it) => (Outcome::Success, describe(record, &it.protections)),
        Err(reason) => (Outcome::Failure, format!("refused: {reason}")),
    };
    let class = policy.zip(record.class.as_ref()).and_then(|(it, name)| it.classes.get(name));
    let given = prepared.as_ref().ok();
    let measured = given.and_then(|it| it.measured.as_ref());
    let waived = measured.map_or(&[][..], |it| &it.waived);
    let (digest, stamped) = (policy.map(|it| &it.digest), stamp_of(job).map(|it| &it.policy));
    if digest.zip(stamped).is_some_and(|(own, stamped)| own != stamped) {
        message += "; the node's policy differs from the one that admitted the job";
    }
    if !waived.is_empty() {
        message += &format!("; would be refused: {}", Reason::summary(waived));
    }

    let mut batches = store_batches(record, given.map(|it| &it.stores)).into_iter();
    let (named, Stores { writable_stores, other_stores }) = batches.next().unwrap_or_default();
    let region = policy.zip(job.partition.as_ref()).and_then(|(it, name)| it.region_of(name));
    let agreement = class.and_then(|class| class.agreement.as_ref());
    let details = Start {
        node: node.name().into(),
        node_count: job.nodes.len().max(1) as u32,
        partition: job.partition.clone(),
        region: region.map(String::from),
        agreement: agreement.map(|it| Agreement { id: it.id.clone(), expires: it.expires }),
        sensitive: class.is_some_and(|class| class.sensitive),
        policy_at_submission: stamped.cloned(),
        protections: given.map(|it| it.protections.clone()),
        node_requires: class.map(|class| class.node_requires.clone()),
        node_meets: measured.map(|it| it.posture.meets.clone()),
        writable_stores,
        other_stores,
        mode: Some(record.mode),
        files_recorded: !record.watched.is_empty(),
        images_checked: record.images.is_some(),
        view: record.view,
        firewall: record.has_firewall,
        scratch: record.scratch.clone(),
        gpus_to_wipe: record.gpu_wipe.as_ref().map(|wipe| wipe.uuids.clone()),
    };
    let mut start = Record::of_job(record, Event::Start(details), outcome, message)?;
    (start.policy, start.account, start.stores) = (digest.cloned(), record.account.clone(), named);
    start.rules = Reason::rules(prepared.as_ref().err().map_or(waived, NotStarted::reasons));

    let spool = Spool::of_root();
    write(&spool, &start)?;
    batches.try_for_each(|(named, details)| {
        let message = "more stores are open to it".into();
        let mut more = Record::of_job(record, Event::Stores(details), Outcome::Success, message)?;
        more.stores = named;
        write(&spool, &more)
    })
}

/// The job's stores, in batches that each fit in one record. A batch begins with the names of those
/// that the job's class has.
fn store_batches(record: &JobRecord, stores: Option<&Arrangement>) -> Vec<(Vec<String>, Stores)> {
    // Only Unix's permissions apply to the other stores, but a confined job cannot write there.
    let to_others = if record.is_confined() { Access::Read } else { Access::Write };
    let named = stores.iter().flat_map(|it| &it.names).map(|(name, &access)| (name, access, true));
    let others = stores.iter().flat_map(|it| &it.others).map(|name| (name, to_others, false));
    let (mut batches, mut bytes) = (Vec::new(), NAMES_BYTES);
    for (name, access, is_named) in named.chain(others) {
        if bytes >= NAMES_BYTES {
            batches.push((Vec::new(), Stores::default()));
            bytes = 0;
        }
        let (name, last) = (printable(name, 200), batches.len() - 1);
        let (of_class, details) = &mut batches[last];
        bytes += name.len() + 3;
        details.writable_stores.extend((access == Access::Write).then(|| name.clone()));
        if is_named { of_class.push(name) } else { details.other_stores.push(name) }
    }
    batches
}

fn describe(record: &JobRecord, protections: &Protections) -> String {
    let scratch = match record.scratch.as_ref().map(|it| it.method().map(ScratchMethod::gives)) {
        None => "no scratch",
        Some(None | Some(Scratch::None | Scratch::Plain)) => "plain scratch",
        Some(Some(Scratch::Memory)) => "scratch in memory",
        Some(Some(Scratch::Overwrite)) => "scratch to be overwritten",
        Some(Some(Scratch::Encrypted)) => "encrypted scratch",
    };
    let gpus = record.gpu_wipe.as_ref().map(|wipe| counted(wipe.uuids.len(), "GPU"));
    let gpus = gpus.map_or(String::new(), |count| format!(" and {count} to wipe"));
    let confined = if record.is_confined() { "; confined" } else { "" };
    let egress = if protections.egress == Egress::Any { "" } else { "; egress limited" };
    format!("started with {scratch}{gpus}{confined}{egress}")
}
