//! The prolog: give the job what its class asks for, and leave the record that lets it run.

use std::fmt::Display;

use sguard_incident::drain::Cause;
use sguard_monitor::gate;
use sguard_policy::Policy;
use sguard_slurm::{Node, QueueEntry, ScriptEnv};
use sguard_slurm_config::{SlurmConf, plugstack_file, required_spank_plugin};
use sguard_state::files::{check_conf, check_trusted};
use sguard_state::job_record::{JobRecord, Verdict};
use sguard_types::text::printable;
use sguard_types::{Mode, Run};

use crate::recheck::stamp_of;
use crate::start::Start;
use crate::stop::{Stop, tell};
use crate::{clean_up, start_record};

const NO_LOG: &str = "the audit log cannot be written";

pub fn prolog(job: &ScriptEnv, node: &Node) -> Result<(), Cause> {
    let loaded = sguard_policy_file::load_on_node();
    let policy = loaded.as_ref().ok();
    let mut record = new_record(job, policy);

    // Without the plugin nothing would stop a job that is refused below, or cover a store.
    let conf = SlurmConf::here().and_then(|conf| match required_spank_plugin(&conf) {
        // That fails some jobs and endangers none, so it is left to `sguard doctor`.
        Ok(_) | Err(sguard_slurm_config::Error::SpankTwice { .. }) => Ok(conf),
        Err(error) => Err(error),
    });
    let conf = match conf {
        Err(error) if record.mode == Mode::Enforce => {
            return Err(node_fault(job, "no plugin", error));
        }
        conf => conf.unwrap_or_default(),
    };
    let swept = clean_up::sweep(job, node)?;
    // After the sweep, which wipes nothing in a quarantine.
    let bar = gate::bar(node, &policy.map(|policy| policy.health.clone()).unwrap_or_default());
    let mut prepared = match (bar, swept, &loaded) {
        (Some(cause), ..) => {
            cause.drain(node);
            Err(Stop::Faulty(cause.fault))
        }
        (_, Err(error), _) => {
            Err(Stop::host("this node cannot tell whether earlier jobs are gone", error))
        }
        (.., Err(error)) => Err(Stop::host("this node has no valid policy", error)),
        (.., Ok(policy)) => Start { job, node, conf: &conf, policy }.prepare(&mut record),
    };

    if record.is_protected() && record.mode == Mode::Enforce {
        // They say whom the job may reach, and whether its tasks enter its view.
        let checked = check_conf(&conf).and_then(|uid| check_trusted(&plugstack_file(&conf), uid));
        let distrust = |error| Stop::host("this node cannot trust Slurm's settings", error);
        prepared = prepared.and_then(|done| checked.map(|()| done).map_err(distrust));
    }

    let class =
        policy.zip(record.class.as_ref()).and_then(|(policy, name)| policy.classes.get(name));
    let when_full = policy.map(|policy| policy.audit).unwrap_or_default().when_full;
    let needs_record = when_full.refuses(class, record.mode);
    if let Some(dir) = needs_record.then(|| sguard_audit::full_dir(false)).flatten() {
        prepared = prepared.and(Err(Stop::host(NO_LOG, format!("the disk of {dir} is full"))));
    }
    if let Err(error) = start_record::write(job, node, policy, &record, &prepared)
        && needs_record
    {
        prepared = prepared.and(Err(Stop::host(NO_LOG, error)));
    }
    let contact = policy.and_then(|policy| policy.contact.as_deref());
    let stop = prepared.err().map(|stop| (stop.message(node.name(), contact), stop));
    record.verdict =
        stop.as_ref().map_or(Verdict::Admitted, |(message, _)| Verdict::Refused(message.clone()));
    record.save().map_err(|error| node_fault(job, "no job record", error))?;
    // Should this fail, the record still stops each task on this node.
    if let Some(Err(error)) = stop.map(|(message, stop)| take_back(job, node, &stop, &message)) {
        eprintln!("sguard: cannot hold the job: {error}");
    }
    Ok(())
}

/// Holds a batch job, or sends it to another node. Any other job is left to the plugin, unless it
/// could run on its other nodes.
fn take_back(
    job: &ScriptEnv,
    node: &Node,
    stop: &Stop,
    message: &str,
) -> Result<(), sguard_slurm::Error> {
    match QueueEntry::of(job.job)? {
        // Another of its nodes was quicker.
        entry if entry.is_off_its_nodes() => Ok(()),
        entry if entry.is_batch => stop.take_back(&entry, node.name()),
        entry if entry.nodes.len() > 1 => {
            let told = tell(&entry, message);
            entry.cancel().and(told)
        }
        _ => Ok(()),
    }
}

fn node_fault(job: &ScriptEnv, fault: &str, error: impl Display) -> Cause {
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
    record.class = stamp_of(job).and_then(|stamp| stamp.class.clone());
    if policy.is_some_and(|policy| !policy.enforces_any()) {
        record.mode = stamp_of(job).map_or(Mode::Observe, |stamp| stamp.mode);
    }
    record
}
