//! The prolog: give the job what its class asks for, and leave the record that lets it run.

use std::fmt::Display;
use std::io;
use std::time::Duration;

use serde_json::json;
use sguard_audit::{Action, Outcome, Spool};
use sguard_host::drain::Cause;
use sguard_host::job_record::{GpuWipe, JobRecord, Verdict};
use sguard_host::policy_file;
use sguard_host::scratch::ScratchDir;
use sguard_policy::{Mode, Policy, Protections, Scratch};
use sguard_slurm::{Run, ScriptEnv, SlurmConf, required_spank_plugin};

use crate::recheck::{Stop, class_of, protections_for, stamp_of};
use crate::{audit_record, clean_up, gpu_worker};

pub fn prolog(job: &ScriptEnv) -> Result<(), Cause> {
    let loaded = policy_file::load_on_node();
    let policy = loaded.as_ref().ok();
    let mut record = new_record(job, policy);

    // Without the plugin nothing would stop a job that is refused below.
    if record.mode == Mode::Enforce {
        let gate =
            SlurmConf::read(&SlurmConf::locate()).and_then(|conf| required_spank_plugin(&conf));
        gate.map_err(|error| node_fault(job, "no plugin", error))?;
    }
    let mut prepared = match (clean_up::sweep(job)?, &loaded) {
        (Err(error), _) => {
            Err(Stop::node("this node cannot tell whether earlier jobs are gone", error))
        }
        (_, Err(error)) => Err(Stop::node("this node has no valid policy", error)),
        (_, Ok(policy)) => prepare(job, policy, &mut record),
    };

    let class =
        policy.zip(record.class.as_ref()).and_then(|(policy, name)| policy.classes.get(name));
    if let Err(error) = record_start(job, policy, &record, &prepared)
        && record.mode == Mode::Enforce
        && class.is_some_and(|class| class.sensitive)
    {
        prepared = prepared.and(Err(Stop::node("the audit log cannot be written", error)));
    }
    let contact = policy.and_then(|policy| policy.contact.as_deref());
    record.verdict = match prepared {
        Ok(_) => Verdict::Admitted,
        Err(stop) => Verdict::Refused(stop.message(job, contact)),
    };
    record.save().map_err(|error| node_fault(job, "no job record", error))
}

fn node_fault(job: &ScriptEnv, fault: &str, error: impl Display) -> Cause {
    Cause { fault: fault.into(), detail: format!(": {error}"), job: Some(job.job) }
}

fn new_record(job: &ScriptEnv, policy: Option<&Policy>) -> JobRecord {
    let mut record =
        JobRecord::new(Run { job: job.job, restart: job.restart.unwrap_or(0) }, job.uid);
    record.user.clone_from(&job.user);
    record.submission = stamp_of(job).map(|stamp| stamp.submission.clone());
    record.class = class_of(job, policy).cloned();
    if policy.is_some_and(|policy| policy.mode == Mode::Observe) {
        record.mode = stamp_of(job).map_or(Mode::Observe, |stamp| stamp.mode);
    }
    record
}

fn prepare(job: &ScriptEnv, policy: &Policy, record: &mut JobRecord) -> Result<Protections, Stop> {
    let protections = protections_for(job, policy)?;
    if protections.gpu_wipe && !job.gpus.is_empty() {
        let timeout_seconds = policy.gpu.wipe_timeout_seconds;
        let uuids =
            gpu_worker::find(&job.node, &job.gpus, Duration::from_secs(timeout_seconds.into()))
                .map_err(|error| Stop::node("this node could not wipe the job's GPUs", error))?;
        record.gpu_wipe = Some(GpuWipe { uuids, timeout_seconds });
    }
    match protections.scratch {
        Scratch::None => Ok(()),
        Scratch::Plain => make_scratch(job, policy, record, false),
        // Destroying a key does all that an overwrite would.
        Scratch::Overwrite | Scratch::Encrypted => make_scratch(job, policy, record, true),
        Scratch::Memory => Err(io::Error::other("this release has no scratch in memory")),
    }
    .map_err(|error| Stop::node("this node cannot make the job's scratch", error))?;
    Ok(protections)
}

fn make_scratch(
    job: &ScriptEnv,
    policy: &Policy,
    record: &mut JobRecord,
    encrypted: bool,
) -> io::Result<()> {
    // The record names the directory before it exists, so that a crash cannot orphan it.
    let planned = ScratchDir::plan(&policy.scratch.path, record.run, encrypted)?;
    record.scratch = Some(planned.clone());
    record.save()?;
    record.scratch.insert(planned).create(job.uid, job.gid)
}

fn record_start(
    job: &ScriptEnv,
    policy: Option<&Policy>,
    record: &JobRecord,
    prepared: &Result<Protections, Stop>,
) -> io::Result<()> {
    let (outcome, message) = match prepared {
        Ok(_) => (Outcome::Success, describe(record)),
        Err(stop) => (Outcome::Failure, format!("refused: {}", stop.summary())),
    };
    let mut start = audit_record(record, Action::Start, outcome, message)?;
    start.policy = policy.map(|policy| policy.digest.clone());
    let stamped_policy = stamp_of(job).map(|stamp| &stamp.policy);
    if start.policy.as_ref().zip(stamped_policy).is_some_and(|(ours, theirs)| ours != theirs) {
        start.message += "; the node's policy differs from the one that admitted the job";
    }
    if let Err(Stop::Policy(refusal)) = prepared {
        start.rules = refusal.rules();
    }
    start.details = Some(json!({
        "partition": job.partition,
        "policy_at_submission": stamped_policy,
        "protections": prepared.as_ref().ok(),
        "not_enforced": prepared.as_ref().ok().map(Protections::not_enforced),
        "scratch": record.scratch,
        "gpus_to_wipe": record.gpu_wipe.as_ref().map(|wipe| &wipe.uuids),
    }));
    Spool::of_root().append(&start)
}

fn describe(record: &JobRecord) -> String {
    let scratch = match &record.scratch {
        Some(ScratchDir { encrypted: true, .. }) => "scratch under a new key",
        Some(_) => "plain scratch",
        None => "no scratch",
    };
    let gpus =
        record.gpu_wipe.as_ref().map(|wipe| format!(" and {} GPU(s) to wipe", wipe.uuids.len()));
    format!("started with {scratch}{}", gpus.unwrap_or_default())
}
