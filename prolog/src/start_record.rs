//! The audit record of a job's start on this node, or of its refusal.

use std::io;

use serde_json::json;
use sguard_audit::{Action, Outcome, Record, Spool};
use sguard_policy::{Policy, Reason};
use sguard_slurm::{Node, ScriptEnv};
use sguard_state::job_record::JobRecord;
use sguard_types::text::printable;
use sguard_types::{Access, Egress, Protections, ScratchMethod};

use crate::decision::stamp_of;
use crate::not_started::NotStarted;
use crate::posture::Measured;
use crate::steps::OpenStores;

/// A store's name stands in a record twice at the most, and this many bytes of them fit beside the rest.
const NAMES_BYTES: usize = 3 << 10;

const NO_LOG: &str = "the audit log cannot be written";

/// What the prolog has given a job.
pub struct Prepared {
    pub protections: Protections,
    pub stores: OpenStores,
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
    let appended = append(job, node, policy, record, &prepared);
    prepared.and(if needs_record { appended.map_err(NotStarted::because(NO_LOG)) } else { Ok(()) })
}

fn append(
    job: &ScriptEnv,
    node: &Node,
    policy: Option<&Policy>,
    record: &JobRecord,
    prepared: &Result<Prepared, NotStarted>,
) -> io::Result<()> {
    let (outcome, message) = match prepared {
        Ok(it) => (Outcome::Success, describe(record, &it.protections)),
        Err(reason) => (Outcome::Failure, format!("refused: {}", reason.summary())),
    };
    let mut start = Record::of_job(record, Action::Start, outcome, message)?;
    start.policy = policy.map(|policy| policy.digest.clone());
    let stamped_policy = stamp_of(job).map(|stamp| &stamp.policy);
    if start.policy.as_ref().zip(stamped_policy).is_some_and(|(ours, theirs)| ours != theirs) {
        start.message += "; the node's policy differs from the one that admitted the job";
    }
    start.account.clone_from(&record.account);
    let measured = prepared.as_ref().ok().and_then(|it| it.measured.as_ref());
    start.rules = match prepared {
        Ok(_) => measured.map(|it| Reason::rules(&it.waived)).unwrap_or_default(),
        Err(reason) => Reason::rules(reason.reasons()),
    };
    if let Some(it) = measured.filter(|it| !it.waived.is_empty()) {
        start.message += &format!("; would be refused: {}", Reason::summary(&it.waived));
    }
    let class = policy.zip(record.class.as_ref()).and_then(|(it, name)| it.classes.get(name));
    start.details = Some(json!({
        "node": node.name(),
        "node_count": job.nodes.len().max(1),
        "partition": job.partition,
        "region": policy.zip(job.partition.as_ref()).and_then(|(it, name)| it.region_of(name)),
        "agreement": class.and_then(|class| class.agreement.as_ref()),
        "mode": record.mode,
        "sensitive": class.is_some_and(|class| class.sensitive),
        "files_recorded": !record.watched.is_empty(),
        "policy_at_submission": stamped_policy,
        "protections": prepared.as_ref().ok().map(|it| &it.protections),
        // Kept for those who read it. All that a class can ask for is enforced.
        "not_enforced": prepared.as_ref().ok().map(|_| [""; 0]),
        "node_requires": class.map(|class| &class.node_requires),
        "node_meets": measured.map(|it| &it.posture.meets),
        "images_checked": record.images().is_some(),
        "view": record.view,
        "firewall": record.has_firewall,
        "scratch": record.scratch,
        "gpus_to_wipe": record.gpu_wipe.as_ref().map(|wipe| &wipe.uuids),
    }));
    let unruled = if record.is_confined() { Access::Read } else { Access::Write };
    let stores = prepared.iter().flat_map(|Prepared { stores, .. }| {
        let named =
            stores.named.iter().map(|(name, &access)| StoreAccess { name, access, is_named: true });
        named.chain(stores.others.iter().map(|name| StoreAccess {
            name,
            access: unruled,
            is_named: false,
        }))
    });
    let mut stores = stores.peekable();
    let spool = Spool::of_root();
    spool.append(&with_stores(start, &mut stores))?;
    while stores.peek().is_some() {
        let more = Record::of_job(
            record,
            Action::Stores,
            Outcome::Success,
            "more stores are open to it".into(),
        )?;
        spool.append(&with_stores(more, &mut stores))?;
    }
    Ok(())
}

struct StoreAccess<'s> {
    name: &'s str,
    access: Access,
    /// Its class has the store. To any other, only Unix's permissions apply.
    is_named: bool,
}

/// Takes as many as fit.
fn with_stores<'s>(
    mut record: Record,
    stores: &mut impl Iterator<Item = StoreAccess<'s>>,
) -> Record {
    let (mut writable, mut others, mut bytes) = (Vec::new(), Vec::new(), 0);
    while let Some(store) = (bytes < NAMES_BYTES).then(|| stores.next()).flatten() {
        let name = printable(store.name, 200);
        bytes += name.len() + 3;
        writable.extend((store.access == Access::Write).then(|| name.clone()));
        if store.is_named { record.stores.push(name) } else { others.push(name) }
    }
    let details = record.details.get_or_insert_with(|| json!({}));
    (details["writable_stores"], details["other_stores"]) = (writable.into(), others.into());
    record
}

fn describe(record: &JobRecord, protections: &Protections) -> String {
    let scratch = match record.scratch.as_ref().map(|scratch| scratch.method()) {
        None => "no scratch",
        Some(None) => "plain scratch",
        Some(Some(ScratchMethod::Memory)) => "scratch in memory",
        Some(Some(ScratchMethod::Overwrite)) => "scratch to be overwritten",
        Some(Some(_)) => "scratch under a new key",
    };
    let gpus =
        record.gpu_wipe.as_ref().map(|wipe| format!(" and {} GPU(s) to wipe", wipe.uuids.len()));
    let limits = [
        (record.is_confined(), "; confined"),
        (protections.egress != Egress::Any, "; egress limited"),
    ];
    let limits =
        String::from_iter(limits.into_iter().filter_map(|(holds, text)| holds.then_some(text)));
    format!("started with {scratch}{}{limits}", gpus.unwrap_or_default())
}
