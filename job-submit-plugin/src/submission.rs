//! Decides on a new job, applies its class to it, and stamps it.

use std::cell::{Cell, RefCell};

use sguard_audit::Event;
use sguard_policy::{Admission, Client, Paths, Refusal, Request, Stage};
use sguard_slurm::Stamp;
use sguard_slurm::comment::{CLASS, STUDY};
use sguard_slurm_plugin::{JobDesc, job_submit};
use sguard_types::ClassName;

use crate::facts::Facts;
use crate::sender::Sender;
use crate::verdict::Verdict;
use crate::{follower, missed_store, nested, sharing, unfit_nodes};

thread_local! {
    /// The class of the first part of the heterogeneous job that this thread is submitting.
    static FIRST_PART: RefCell<Option<ClassName>> = const { RefCell::new(None) };
    /// Whether that first part has a script. The later parts never have one.
    static IS_FIRST_PART_BATCH: Cell<bool> = const { Cell::new(false) };
    /// The bytes of text in the job's parts so far.
    static PARTS_BYTES: Cell<usize> = const { Cell::new(0) };
}

/// Gives a notice for an srun or salloc that will have to wait, or for a job that misses a store.
pub fn decide(job: &mut JobDesc) -> Result<Option<String>, String> {
    let mut verdict = Verdict::new(Event::Submit(None), job.owner())?;
    let facts = follower::current().map_err(|cause| verdict.cannot_decide(cause))?;
    let named = job.account().filter(|account| !account.is_empty());
    let account = match &named {
        Some(named) => Some(&**named),
        None => facts.default_account(job.owner()).map_err(|cause| verdict.cannot_decide(cause))?,
    };
    let is_later_part = job.part().is_some_and(|part| part > 0);
    let sender = Sender::of_submission(&facts, job).map_err(|it| verdict.cannot_decide(it))?;
    if let Some(sender) = &sender {
        let bytes = job.text_bytes();
        let earlier = if is_later_part { PARTS_BYTES.get() } else { 0 };
        PARTS_BYTES.set(earlier + bytes);
        verdict.record_text(sender, bytes)?;
        nested::check_size(sender, earlier + bytes)
            .map_err(|objection| verdict.refuse_sender(&facts, sender, objection))?;
    }
    let first_part = is_later_part.then(|| FIRST_PART.with_borrow(Clone::clone)).flatten();
    let (option, partition) = (job.class_option(), job.partition());
    let [work_dir, output, error] = job.paths();
    // Slurm opens these on the node only for a batch script, which a later part does not have.
    let has_script = job.is_batch() && !is_later_part;
    let output = output.as_deref().filter(|file| !file.is_empty());
    let homes = job.homes();
    let paths = Paths {
        homes: homes.each_ref().map(Option::as_deref),
        work_dir: work_dir.as_deref(),
        output: has_script.then(|| output.unwrap_or(Paths::DEFAULT_OUTPUT)),
        error: error.as_deref().filter(|file| has_script && !file.is_empty()),
    };
    let containers = if facts.derived.checks_images { job.containers() } else { Vec::new() };
    let is_batch = if is_later_part { IS_FIRST_PART_BATCH.get() } else { job.is_batch() };
    let client = match is_batch {
        true => Client::Batch,
        false if job.is_redirected() => Client::Redirected,
        false => Client::Interactive,
    };
    let request = Request {
        paths,
        client,
        containers: &containers,
        stage: Stage::New,
        class: option.as_deref(),
        account,
        parent: sender.as_ref().filter(|it| it.is_parent).map(|it| &it.job.class),
        study: sender.as_ref().filter(|it| it.is_parent).and_then(|it| it.job.study.as_deref()),
        first_part: first_part.as_ref(),
        is_part: job.part().is_some(),
        partition: partition.as_deref(),
        time_limit: job.time_limit(),
        ..Request::default()
    };
    let admission = verdict.decide(&facts, job, request)?;
    if let Some(sender) = &sender {
        nested::check_study(&facts, sender, (job.owner(), account), &admission)
            .map_err(|objection| verdict.refuse_sender(&facts, sender, objection))?;
    }
    if admission.enforced().is_some_and(|class| class.sensitive) {
        verdict.record.class = admission.name().map(ToString::to_string);
        check_privacy().map_err(|cause| verdict.cannot_decide(cause))?;
    }

    if job.part() == Some(0) {
        FIRST_PART.set(admission.name().cloned());
        IS_FIRST_PART_BATCH.set(job.is_batch());
    }
    let is_open_ended = !admission.permits.is_empty() && request.time_limit.is_none();
    let scopes = unfit_nodes::scopes(job.owner(), account, &admission, &facts);
    let missed = missed_store::notice(job, account, &admission, &facts);
    let placement = sharing::choose(job, account, &admission, &facts)
        .map_err(|reason| verdict.refuse_by_rule(&facts, &Refusal::of(&admission, reason)))?;
    apply_class(job, &admission, &facts);
    placement.apply(job);
    let waiting = unfit_nodes::avoid(job, is_batch, &scopes, &admission, &facts)
        .map_err(|reason| verdict.refuse_by_rule(&facts, &Refusal::of(&admission, reason)))?;
    let mut stamp = stamp(&verdict.record.id, &facts, &admission, is_open_ended);
    stamp.notice.clone_from(&missed);
    if let Err(error) = job.set_stamp(&stamp) {
        verdict.refuse(&error.to_string());
        return Err(format!("sguard: job refused: {error}.\nsguard: shorten or unset them."));
    }
    verdict.record.submission = Some(stamp.submission);
    verdict.admit(&facts, &admission, job.partition().as_deref()).map(|()| waiting.or(missed))
}

/// Without `PrivateData`, a job's name is public as soon as the job is queued. A check at the job's
/// start would come too late.
fn check_privacy() -> Result<(), &'static str> {
    if !job_submit::hides_jobs() {
        return Err("all users would see its name, as PrivateData in slurm.conf lacks jobs");
    }
    let unknown = "slurmdbd has yet to tell whether all users would see its name";
    match follower::slurmdbd_hides_jobs().ok_or(unknown)? {
        true => Ok(()),
        false => Err("all users would see its name, as PrivateData in slurmdbd.conf lacks jobs"),
    }
}

/// Gives the job its class's defaults and, if the class is enforced, its restrictions.
fn apply_class(job: &mut JobDesc, admission: &Admission, facts: &Facts) {
    let defaults = admission.defaults;
    defaults.partition.inspect(|partition| job.set_partition(partition));
    defaults.qos.inspect(|qos| job.set_qos(qos));
    defaults.time_limit.inspect(|&limit| job.set_time_limit(limit));
    if admission.name().is_some() || defaults.study.is_some() {
        job.edit_admin_comment(|comment| {
            defaults.study.inspect(|study| comment.set(STUDY, [&study.to_string()]));
            admission.name().inspect(|&class| comment.set(CLASS, [class]));
        });
    }
    let restrictions = admission.name().and_then(|name| facts.restrictions(name));
    let Some((class, restrictions)) = admission.enforced().zip(restrictions) else { return };
    job.require_features(&restrictions.features);
    job.require_features_in_preference(&restrictions.features);
    job.exclude_nodes(&restrictions.barred_nodes);
    if !class.protections.mail {
        job.send_no_mail();
    }
}

fn stamp(submission: &str, facts: &Facts, admission: &Admission, is_open_ended: bool) -> Stamp {
    let (digest, class) = (facts.policy().digest.clone(), admission.name().cloned());
    let mut stamp =
        Stamp::new(submission.into(), digest, admission.mode, class, admission.protections());
    if let Some(rules) = admission.enforced().and_then(|class| class.images.as_ref()) {
        stamp.require_images(rules);
    }
    stamp.is_final = job_submit::is_last();
    stamp.is_open_ended = is_open_ended;
    stamp.study = admission.defaults.study.map(String::from);
    stamp
}
