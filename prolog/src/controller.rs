//! PrologSlurmctld: the decision at the start, before any node is involved. It runs as SlurmUser.

use std::process::ExitCode;
use std::thread;

use anyhow::{Result, bail};
use jiff::{SignedDuration, Timestamp};
use sguard_audit::event::{GrantEvent, GrantStep};
use sguard_audit::{Event, Outcome, Record, Spool};
use sguard_policy::{Admission, Policy, Reason};
use sguard_policy_file::sessions::NewSession;
use sguard_policy_file::snapshot::PLUGIN_SPOOL;
use sguard_slurm::{QueueEntry, ScriptEnv, comment, patiently, release};
use sguard_slurm_config::SlurmConf;
use sguard_state::files;
use sguard_state::running::{Mark, SensitiveJob};
use sguard_types::text::printable;
use sguard_types::{ClassName, Permit, TimeLimit};

use crate::decision::{self, needs_attestation, stamp_of};
use crate::not_started::{NO_LOG, NotStarted, because, entry_of, notify_client, unanswered};
use crate::steps::groups_among;

const HOST: &str = "the controller";
const NO_UPDATE: &str = "the job cannot be updated";
/// Room for the change of the time limit to reach the plugin, which checks it by a later clock.
const CHANGE_TAKES: SignedDuration = SignedDuration::from_secs(5);

/// Slurm requeues a batch job when this fails, and ends any other. No node drains.
pub fn on_controller() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("sguard: {error}");
    ExitCode::FAILURE
}

fn run() -> Result<()> {
    let job = &ScriptEnv::read()?;
    // A failure here shows again when a sensitive job's marks are set.
    let unfinished = Mark::of_prolog(job.job);
    let _ = files::open_or_create(&unfinished.0);
    if job.restart > Some(0) {
        thread::sleep(release::pause_after_requeue());
    }
    let decided = admit_or_stop(job);
    let _ = unfinished.clear();
    decided
}

fn admit_or_stop(job: &ScriptEnv) -> Result<()> {
    let policy = sguard_policy_file::load_on_controller();
    let checked = match &policy {
        Ok(policy) => check(job, policy),
        Err(error) => Err(because("the controller has no valid policy")(error)),
    };
    let Err(reason) = checked else { return Ok(()) };
    let (policy, entry) = (policy.ok(), entry_of(job.job));
    let result = match entry.as_ref().ok().filter(|entry| entry.is_batch) {
        None => "refused",
        Some(_) if reason.requeues() => "requeued",
        Some(_) => "held",
    };
    let message = format!("{result} at its start: {reason}");
    let recorded = Record::new(Event::Hold, Outcome::Failure, message).and_then(|mut record| {
        record.rules = Reason::rules(reason.reasons());
        append(job, policy.as_ref(), reason.class(), record)
    });
    if let Err(error) = recorded {
        eprintln!("sguard: cannot write an audit record: {error}");
    }
    let entry = entry?;
    if entry.is_batch {
        return Ok(reason.hold_or_requeue(&entry, HOST)?);
    }
    let contact = policy.and_then(|policy| policy.contact);
    notify_client(&entry, &reason.message(HOST, contact.as_deref()))?;
    bail!("job refused: {reason}")
}

fn check(job: &ScriptEnv, policy: &Policy) -> Result<(), NotStarted> {
    let has_no_mail = stamp_of(job).is_some_and(|stamp| stamp.is_final && !stamp.protections.mail)
        && SlurmConf::here().is_ok_and(|conf| conf.has_sguard_last());
    let (admission, entry) = decision::on_controller(job, policy)?;
    if let Some(class) = admission.name().filter(|_| job.is_in_shell_partition()) {
        check_session(job, policy, class)?;
    }
    if let Some(entry) = entry.as_ref().filter(|_| !admission.permits.is_empty()) {
        bind_to_permits(job, policy, &admission, entry)?;
    }
    let update =
        |()| update_job(job, policy, &admission, entry, has_no_mail).map_err(because(NO_UPDATE));
    let marked = mark(job, policy, &admission).map_err(because("the job's class cannot be noted"));
    marked.and_then(update).or_else(|reason| match admission.enforced() {
        Some(class) if !class.is_plain() || !admission.permits.is_empty() => Err(reason),
        _ => Ok(()),
    })
}

/// Comes before the job's marks, by which the user's other sessions would pass for this one.
fn check_session(job: &ScriptEnv, policy: &Policy, class: &ClassName) -> Result<(), NotStarted> {
    let groups = groups_among(job.uid, policy.store_groups(class))
        .map_err(because("its owner's groups are unknown"))?;
    let (account, study) =
        (job.account.as_deref(), stamp_of(job).and_then(|it| it.study.as_deref()));
    let session = NewSession { job: Some(job.job), groups: &groups, class, account, study };
    let others = patiently(|| QueueEntry::sessions_of(job.uid)).map_err(unanswered)?;
    let Some(other) = session.conflict(policy, &others) else { return Ok(()) };
    let problem = format!("your session {other} has another class or other studies");
    Err(NotStarted::Job { problem, remedy: "end that session, or leave the partition out" })
}

/// Shortens the job's time limit to the end of its permits, and records that it uses them.
fn bind_to_permits(
    job: &ScriptEnv,
    policy: &Policy,
    admission: &Admission,
    entry: &QueueEntry,
) -> Result<(), NotStarted> {
    let end = admission.permits.iter().map(|permit| permit.until).min().unwrap_or(Timestamp::MAX);
    let left = TimeLimit::at_most(end.duration_since(Timestamp::now() + CHANGE_TAKES));
    let is_open_ended = stamp_of(job).is_some_and(|stamp| stamp.is_open_ended);
    if is_open_ended && entry.time_limit.is_none_or(|limit| Some(limit) > left) {
        let (problem, remedy) =
            ("its grant or override ends within a minute", "ask your admin for a new one");
        let left = left.ok_or(NotStarted::Job { problem: problem.into(), remedy })?;
        patiently(|| entry.set_time_limit(left)).map_err(because(NO_UPDATE))?;
    }
    let record_use = |permit: &Permit| {
        let message = format!("starts under {}, until {:.0}", permit.title(), permit.until);
        let event = GrantEvent { event: GrantStep::Use, grant: permit.id.clone(), terms: None };
        let record = Record::new(Event::Grant(event), Outcome::Success, message)?;
        append(job, Some(policy), Some(&permit.class), record)
    };
    admission.permits.iter().try_for_each(record_use).map_err(because(NO_LOG))
}

fn mark(job: &ScriptEnv, policy: &Policy, admission: &Admission) -> std::io::Result<()> {
    let is_sensitive = admission.enforced().is_some_and(|class| class.sensitive);
    if let Some(class) = admission.name().filter(|_| is_sensitive) {
        let (study, account) = (stamp_of(job).and_then(|it| it.study.clone()), job.account.clone());
        let marked = SensitiveJob { class: class.clone(), id: Some(job.job), study, account };
        return Mark::all(job.uid, job.job, &job.nodes).try_for_each(|it| it.set(&marked, None));
    }
    // If an ordinary job starts on a node, a sensitive job that had the node to itself has left it.
    let is_over = |old: SensitiveJob| {
        policy.classes.get(&old.class).is_none_or(|class| class.protections.excludes_others())
    };
    for mark in job.nodes.iter().map(|node| Mark::on_node(job.uid, node)) {
        if mark.read()?.is_some_and(is_over) {
            mark.clear()?;
        }
    }
    Ok(())
}

/// Brings the job's AdminComment up to date for the nodes, and drops the note of an earlier hold.
/// It also restores the class, and turns mail off, for a job that was queued before sguard or that
/// a later job_submit plugin has changed.
fn update_job(
    job: &ScriptEnv,
    policy: &Policy,
    admission: &Admission,
    entry: Option<QueueEntry>,
    has_no_mail: bool,
) -> Result<(), sguard_slurm::Error> {
    let entry = match entry {
        Some(entry) => entry,
        None if stamp_of(job).is_none() || job.restart != Some(0) => entry_of(job.job)?,
        None => return Ok(()),
    };
    let kept = entry.admin_comment.note().filter(|note| note.starts_with(comment::REQUEUED));
    let mut comment = entry.admin_comment.clone();
    comment.set_note(kept);
    if let Some(class) = admission.name().filter(|&class| entry.class().as_ref() != Some(class)) {
        comment.set(comment::CLASS, [class]);
    }
    comment.set(comment::PERMIT, &admission.permits);
    let is_as_stamped = stamp_of(job).is_some_and(|stamp| stamp.policy == policy.digest);
    comment.set(
        comment::POLICY,
        &policy.digest.get(..12).filter(|_| !is_as_stamped).map(String::from),
    );
    let with_requirements = admission.enforced().filter(|class| !class.node_requires.is_empty());
    let is_observed = with_requirements.is_some_and(|class| !class.enforces_node_requirements());
    let if_so = |is_so: bool| is_so.then_some(job.restart.unwrap_or(0));
    comment.set(comment::OBSERVED, &if_so(is_observed));
    comment.set(comment::ATTESTED, &if_so(needs_attestation(admission) && !is_observed));
    let mail = if has_no_mail || admission.protections().mail {
        Ok(())
    } else {
        patiently(|| entry.send_no_mail())
    };
    let updated = patiently(|| entry.set_admin_comment(&comment)).and(mail);
    updated.or_else(|error| if error.is_about_cron_job() { Ok(()) } else { Err(error) })
}

/// Adds what is known of the job to the record. Without `class`, it gets that of the job's stamp.
fn append(
    job: &ScriptEnv,
    policy: Option<&Policy>,
    class: Option<&ClassName>,
    mut record: Record,
) -> std::io::Result<()> {
    let stamp = stamp_of(job);
    (record.uid, record.user) = (Some(job.uid.to_string()), job.user.clone());
    (record.job, record.restart) = (Some(job.job.get()), job.restart);
    record.account = job.account.as_ref().map(|name| printable(name, 64));
    record.submission = stamp.map(|stamp| stamp.submission.clone());
    record.class = class.or_else(|| stamp?.class.as_ref()).map(ToString::to_string);
    record.policy = policy.map(|policy| policy.digest.clone());
    let spool = Spool::of(PLUGIN_SPOOL);
    // A job starts under a grant only with its record on disk.
    if record.is_success() { spool.append_to_disk(&record) } else { spool.append(&record) }
}
