//! Applies the policy's decision to a request, and records it.

use std::path::Path;
use std::sync::LazyLock;

use sguard_audit::{Action, Outcome, Record, SPOOL_DIR, Spool};
use sguard_host::handover::PLUGIN_SPOOL;
use sguard_policy::text::quoted;
use sguard_policy::{Admission, ClassName, Mode, Protections, Refusal, Request, decide};
use sguard_slurm::Stamp;
use sguard_slurm::plugin::{JobDesc, QueuedJob, log_error};

use crate::facts::{self, Facts};

static SPOOL: LazyLock<Spool> = LazyLock::new(|| Spool::new(Path::new(SPOOL_DIR), PLUGIN_SPOOL));

type Decision<'p> = Result<Admission<'p>, Refusal>;

pub fn submission(job: &mut JobDesc) -> Result<(), String> {
    let mut record = new_record(Action::Submit, job.owner())?;
    let facts = facts::current().map_err(|cause| cannot_decide(&mut record, cause))?;
    let decision = decide_on(&facts, job, job.class_option().as_deref(), &mut record);

    let mut protections = Protections::ORDINARY;
    if let (Ok(admission), Mode::Enforce) = (&decision, facts.policy.mode) {
        protections = admission.class.protections.clone();
        if let Some(partition) = admission.route_to {
            job.set_partition(partition);
        }
        let partition = job.partition().unwrap_or_default();
        if let (None, Some(limit)) =
            (job.time_limit(), facts.default_time(admission.class, &partition))
        {
            job.set_time_limit(limit);
        }
        if protections.needs_whole_nodes() {
            job.take_whole_nodes();
        }
        if !protections.mail {
            job.send_no_mail();
        }
    }
    let class = class_of(&decision);
    if let Some(class) = class {
        job.show_class(class);
    }
    let (id, policy) = (record.id.clone(), facts.policy.digest.clone());
    let stamp = Stamp::new(id.clone(), policy, facts.policy.mode, class.cloned(), protections);
    if let Err(error) = job.set_stamp(&stamp) {
        record.message = format!("refused: {error}");
        append(&record);
        return Err(format!("sguard: job refused: {error}.\nsguard: shorten or unset them."));
    }
    record.submission = Some(id);
    conclude(&facts, job, &decision, record)
}

pub fn change(change: &mut JobDesc, job: &QueuedJob, by_uid: u32) -> Result<(), String> {
    let needs_decision =
        change.partition().is_some() || change.account().is_some() || change.time_limit().is_some();
    if !(needs_decision
        || change.sets_mail()
        || change.sets_sharing()
        || change.sets_admin_comment())
    {
        return Ok(());
    }
    let mut record = new_record(Action::Modify, by_uid)?;
    let facts = facts::current().map_err(|cause| cannot_decide(&mut record, cause))?;
    let (id, stamp) = match job.identify() {
        Ok(identity) => identity,
        Err(_) if facts.policy.mode == Mode::Observe => return Ok(()),
        Err(error) => return Err(cannot_decide(&mut record, &error.to_string())),
    };
    record.job = Some(id.get());
    record.submission = stamp.as_ref().map(|stamp| stamp.submission.clone());
    let class = stamp.as_ref().and_then(|stamp| stamp.class.as_ref());

    if let Some(class) = class.filter(|_| change.sets_admin_comment()) {
        change.show_class(class);
    }
    if let Some(Stamp { protections, .. }) = &stamp {
        if change.sets_mail() && !protections.mail {
            change.send_no_mail();
        }
        if change.sets_sharing() && protections.needs_whole_nodes() {
            change.take_whole_nodes();
        }
    }
    if !needs_decision {
        return Ok(());
    }

    // A job without a stamp was queued before sguard came, and counts as the default class.
    let class = class.or(facts.policy.default_class.as_ref());
    let decision = decide_on(&facts, change, class.map(ClassName::as_str), &mut record);
    if by_uid != change.owner() {
        record.user = facts.user(by_uid).and_then(|user| user.name.clone());
    }
    conclude(&facts, change, &decision, record)
}

fn new_record(action: Action, uid: u32) -> Result<Record, String> {
    let mut record = Record::new(action, Outcome::Failure, String::new())
        .map_err(|error| our_fault(&error.to_string()))?;
    record.uid = Some(uid.to_string());
    Ok(record)
}

fn decide_on<'f>(
    facts: &'f Facts,
    job: &JobDesc,
    class: Option<&str>,
    record: &mut Record,
) -> Decision<'f> {
    let (owner, account, partition) = (facts.user(job.owner()), job.account(), job.partition());
    record.user = owner.as_ref().and_then(|owner| owner.name.clone());
    let request = Request {
        class,
        account: account.as_deref(),
        partition: partition.as_deref(),
        time_limit: job.time_limit(),
        groups: owner.as_ref().map(|owner| &owner.groups),
    };
    decide(&facts.policy, &request)
}

fn class_of<'d>(decision: &'d Decision) -> Option<&'d ClassName> {
    decision
        .as_ref()
        .map_or_else(|refusal| refusal.class.as_ref(), |admission| Some(admission.name))
}

/// Writes the record, and gives Slurm's answer.
fn conclude(
    facts: &Facts,
    job: &JobDesc,
    decision: &Decision,
    mut record: Record,
) -> Result<(), String> {
    let enforcing = facts.policy.mode == Mode::Enforce;
    record.class = class_of(decision).map(ToString::to_string);
    record.policy = Some(facts.policy.digest.clone());
    record.rules = decision.as_ref().err().map(Refusal::rules).unwrap_or_default();
    (record.outcome, record.message) = match decision {
        Ok(admission) => {
            let place = job.partition().map(|name| format!(" on partition {}", quoted(&name)));
            let message =
                format!("admitted as \"{}\"{}", admission.name, place.unwrap_or_default());
            (Outcome::Success, message)
        }
        Err(refusal) if enforcing => (Outcome::Failure, format!("refused: {}", refusal.summary())),
        Err(refusal) => (Outcome::Success, format!("would be refused: {}", refusal.summary())),
    };
    let is_recorded = append(&record);
    match decision {
        _ if !enforcing => Ok(()),
        Err(refusal) => Err(refusal.message(facts.policy.contact.as_deref())),
        Ok(admission) if admission.class.sensitive && !is_recorded => {
            Err(our_fault("the audit log cannot be written"))
        }
        Ok(_) => Ok(()),
    }
}

fn append(record: &Record) -> bool {
    let log = |error: &_| log_error(&format!("sguard: cannot write an audit record: {error}"));
    SPOOL.append(record).inspect_err(log).is_ok()
}

fn cannot_decide(record: &mut Record, cause: &str) -> String {
    record.message = format!("refused: {cause}");
    append(record);
    our_fault(cause)
}

fn our_fault(cause: &str) -> String {
    format!(
        "sguard: job refused: {cause}. This is not a fault in your job.\n\
         sguard: ask your admin to run `sguard doctor` on the controller."
    )
}
