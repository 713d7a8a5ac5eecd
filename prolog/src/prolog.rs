//! The prolog: checks the node, sets the job up, and leaves the record that lets its tasks run.

use std::fmt::Display;

use sguard_incident::drain::Cause;
use sguard_policy::{Admission, Policy};
use sguard_slurm::{Node, ScriptEnv};
use sguard_slurm_config::{Error as ConfError, SlurmConf, plugstack_file, required_spank_plugin};
use sguard_start_faults::StartFault;
use sguard_start_faults::probe::{NO_JOB_RECORD, NO_POLICY};
use sguard_state::files::{check_conf, check_trusted};
use sguard_state::job_record::{GpuWipe, ImageCheck, JobRecord, Verdict};
use sguard_types::text::printable;
use sguard_types::{Mode, Protections, Run, Scope};

use crate::background::beside;
use crate::decision::{self, stamp_of};
use crate::epilog::Unfinished;
use crate::not_started::{NotStarted, because, unanswered};
use crate::start_record::{self, Prepared};
use crate::stop::Stop;
use crate::{Start, epilog, gpus, posture, steps};

/// An error has Slurm drain the node, and hold or end the job.
pub fn prolog(job: &ScriptEnv, node: &Node) -> Result<(), Cause> {
    let loaded = sguard_policy_file::load_on_node();
    let policy = loaded.as_ref().ok();
    let mut record = new_record(job, policy);
    let stop = |record: &JobRecord, is_on_record, reason: &NotStarted| {
        let stopped = Stop { record, node, policy, is_on_record }.job(reason);
        stopped.inspect_err(|error| eprintln!("sguard: cannot stop the job: {error}")).is_ok()
    };

    let stop_without_job_record = |reason: NotStarted| {
        let is_stopped = stop(&record, false, &reason);
        start_record::write_refusal(job, node, policy, &record, reason);
        is_stopped
    };

    let conf = match require_spank_plugin(record.mode) {
        Ok(conf) => conf,
        Err(error) => {
            // Without DeferBatch, the script could start before the requeue has reached the node.
            let is_deferred =
                SlurmConf::here().is_ok_and(|it| it.lists("PrologFlags", "DeferBatch"));
            let is_stopped = stop_without_job_record(for_all(NO_PLUGIN, &error)) && is_deferred;
            return if is_stopped { Ok(()) } else { Err(drain_for(job, NO_PLUGIN, error)) };
        }
    };
    // The job gets no record here, which could take the place of the one that keeps the node dirty.
    let slurm_error = match epilog::finish_earlier_runs(job, node) {
        Ok(()) => None,
        Err(Unfinished::Unknown(error)) => Some(error),
        Err(Unfinished::Dirty(dirty)) => {
            let reason = NotStarted::Drained(dirty.fault.trim_end_matches(':').into());
            let is_drained = dirty.drain(node).drained.is_ok();
            return if stop_without_job_record(reason) && is_drained { Ok(()) } else { Err(dirty) };
        }
    };
    // After the clean-up, which wipes nothing on a quarantined node: this finds the quarantine.
    let prepared = check_health(node, policy).and_then(|()| {
        slurm_error.map(unanswered).map_or(Ok(()), Err)?;
        let no_policy =
            |error| for_all(NO_POLICY, format!("this node has no valid policy: {error}"));
        let start = Start { job, node, conf: &conf, policy: loaded.as_ref().map_err(no_policy)? };
        let prepared = prepare(start, &mut record).map_err(|reason| blame(start, reason))?;
        check_slurm_files(&conf, &record).map(|()| prepared)
    });
    let refusal = start_record::write(job, node, policy, &record, prepared).err();

    let contact = policy.and_then(|policy| policy.contact.as_deref());
    let message = refusal.as_ref().map(|reason| reason.message(node.name(), contact));
    record.verdict = message.map_or(Verdict::Admitted, Verdict::Refused);
    // Last, as the SPANK plugin lets tasks run only from here on, even if the job is not stopped.
    match (record.save(), refusal) {
        (Ok(()), None) => {}
        (Ok(()), Some(reason)) => _ = stop(&record, true, &reason),
        (Err(error), _) => _ = stop(&record, false, &for_all(NO_JOB_RECORD, error)),
    }
    Ok(())
}

const NO_PLUGIN: &str = "no plugin";

fn for_all(name: &str, cause: impl Display) -> NotStarted {
    NotStarted::Node(StartFault::new(name, cause, [Scope::All]))
}

/// The controller has let the job start, so what looks like the job's fault may be this node's.
fn blame(start: Start, reason: NotStarted) -> NotStarted {
    match reason {
        NotStarted::Policy(refusal) => match decision::has_other_policy(start) {
            Ok(true) => NotStarted::OtherPolicy(refusal),
            Ok(false) => NotStarted::Policy(refusal),
            Err(unanswered) => unanswered,
        },
        // The stamp may be of a later release than this node's.
        NotStarted::Job { problem, .. } if start.job.stamp.is_err() => NotStarted::NotHere(problem),
        reason => reason,
    }
}

/// Sets the job up, while its first node repeats the controller's decision.
fn prepare(start: Start, record: &mut JobRecord) -> Result<Prepared, NotStarted> {
    let Start { job, node, .. } = start;
    let is_first = job.nodes.first().is_none_or(|first| first == node.name());
    let has_protections = stamp_of(job).is_some_and(|it| it.protections != Protections::ORDINARY);

    let confirm = || is_first.then(|| decision::on_first_node(start)).transpose();
    let (confirmed, prepared) =
        beside(is_first && has_protections, confirm, || set_up(start, record));
    // No task will run, so the GPUs stay clean. The epilog removes the rest.
    confirmed.and(prepared).inspect_err(|_| record.gpu_wipe = None)
}

/// Decides on the job, and runs [`steps::STEPS`] while the slow checks go on beside them.
fn set_up(start: Start, record: &mut JobRecord) -> Result<Prepared, NotStarted> {
    let admission = decision::on_each_node(start.job, start.policy, None)
        .inspect_err(|reason| record.class = reason.class().cloned().or(record.class.take()))?;
    let protections = note_protections(start, &admission, record)?;

    let to_measure = admission.class.filter(|(_, class)| !class.node_requires.is_empty());
    let measure = || to_measure.map(|(_, class)| posture::check(start, class)).transpose();
    let needs_wipe = record.gpu_wipe.is_some();
    let find_gpus = || needs_wipe.then(|| gpus::uuids_of_job(start)).transpose();
    let (measured, (uuids, stores)) = beside(to_measure.is_some(), measure, || {
        beside(needs_wipe, find_gpus, || steps::run_all(start, &protections, record))
    });

    let measured = measured?;
    let uuids = uuids.map_err(|it| {
        it.downcast().unwrap_or_else(because("this node could not wipe the job's GPUs"))
    })?;
    if let Some((wipe, uuids)) = record.gpu_wipe.as_mut().zip(uuids) {
        wipe.uuids = uuids;
    }
    Ok(Prepared { stores: stores?, protections, measured })
}

/// Gives the job the stricter of what its stamp and this node's policy ask for.
fn note_protections(
    Start { job, policy, .. }: Start,
    admission: &Admission,
    record: &mut JobRecord,
) -> Result<Protections, NotStarted> {
    let stamped = stamp_of(job).map_or(Protections::ORDINARY, |it| it.protections.clone());
    let protections = stamped.stricter(&admission.protections());
    (record.class, record.mode) = (admission.name().cloned(), admission.mode);
    record.isolation = protections.isolation;
    record.is_session = job.is_in_shell_partition() && protections.suit_sessions();

    let class = admission.class.map(|(_, class)| class);
    let rules = class.and_then(|it| it.images.as_ref()).or_else(|| stamp_of(job)?.images());
    if let Some(rules) = rules {
        record.images = Some(ImageCheck {
            program: std::env::current_exe().map_err(because("this node cannot check images"))?,
            rules: rules.clone(),
            settings: policy.images.clone(),
            needs_record: policy.audit.when_full.refuses(class, admission.mode),
        });
    }
    // Another job's prolog has to see that there will be a wipe, even before the UUIDs are known.
    record.gpu_wipe = (protections.gpu_wipe && !job.gpus.is_empty()).then_some(GpuWipe {
        uuids: Vec::new(),
        timeout_seconds: policy.gpu.wipe_timeout_seconds,
        min_coverage_percent: policy.gpu.min_coverage_percent,
    });
    Ok(protections)
}

/// Without the plugin, nothing would stop a job that is refused here, or hide a store from one.
fn require_spank_plugin(mode: Mode) -> Result<SlurmConf, ConfError> {
    let conf = SlurmConf::here().and_then(|conf| match required_spank_plugin(&conf) {
        // A plugin that is listed twice fails some jobs and endangers none; `sguard doctor` finds it.
        Ok(_) | Err(ConfError::SpankTwice { .. }) => Ok(conf),
        Err(error) => Err(error),
    });
    if mode == Mode::Enforce { conf } else { Ok(conf.unwrap_or_default()) }
}

/// Slurm can place a job in the moment before a drain, and an admin can resume a node too early.
fn check_health(node: &Node, policy: Option<&Policy>) -> Result<(), NotStarted> {
    let settings = policy.map(|policy| policy.health.clone()).unwrap_or_default();
    let Some(cause) = sguard_monitor::blocking_fault(node, &settings) else { return Ok(()) };
    cause.drain(node);
    Err(NotStarted::Drained(cause.fault))
}

/// slurm.conf and plugstack.conf decide whom a job may reach, and whether its tasks enter its view.
fn check_slurm_files(conf: &SlurmConf, record: &JobRecord) -> Result<(), NotStarted> {
    if !record.is_protected() || record.mode != Mode::Enforce {
        return Ok(());
    }
    let checked = check_conf(conf).and_then(|uid| check_trusted(&plugstack_file(conf), uid));
    checked.map_err(because("this node cannot trust Slurm's settings"))
}

fn drain_for(job: &ScriptEnv, fault: &str, error: impl Display) -> Cause {
    Cause { fault: fault.into(), detail: format!(": {error}"), job: Some(job.job) }
}

fn new_record(job: &ScriptEnv, policy: Option<&Policy>) -> JobRecord {
    let mut record =
        JobRecord::new(Run { job: job.job, restart: job.restart.unwrap_or(0) }, job.uid);
    record.user.clone_from(&job.user);
    record.sluid.clone_from(&job.sluid);
    record.gpus.clone_from(&job.gpus);
    record.account = job.account.as_ref().map(|name| printable(name, 64));
    record.submission = stamp_of(job).map(|stamp| stamp.submission.clone());
    record.notice = stamp_of(job).and_then(|stamp| stamp.notice.clone());
    record.class = stamp_of(job).and_then(|stamp| stamp.class.clone());
    if policy.is_some_and(|policy| !policy.enforces_any()) {
        record.mode = stamp_of(job).map_or(Mode::Observe, |stamp| stamp.mode);
    }
    record
}
