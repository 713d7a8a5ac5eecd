//! Requeues the jobs that had a GPU with a fatal fault, and tells their owners why.

use sguard_audit::Event;
use sguard_audit::event::NodeStep;
use sguard_health::Fault;
use sguard_incident::notice::Notice;
use sguard_incident::quarantine;
use sguard_slurm::{Error, QueueEntry, comment};

use crate::gpu_jobs::GpuJob;
use crate::{Monitor, uptime};

/// For how long after a fault a requeue is retried, while Slurm refuses it or the epilog runs.
const RETRY_MILLISECONDS: u64 = 240_000;

/// Handles the faults for which the node is already drained, so no requeued job can return to it.
pub fn follow_up(monitor: &Monitor) {
    let faults = Vec::from_iter(monitor.state().health.to_follow_up().cloned());
    let config = monitor.config();
    let is_wanted = config.policy.as_ref().is_some_and(|policy| policy.incident.requeue);
    for fault in faults {
        let minor = monitor.state().health.minor_of(&fault);
        let earliest = fault.earliest(&config.health);
        let is_affected = |it: &GpuJob| {
            !it.is_handled && it.has(minor) && (!it.has_ended || it.seen_at >= earliest)
        };
        // A quarantine keeps its jobs as they are.
        let jobs = (is_wanted && !quarantine::is_on()).then(|| monitor.state().gpu_jobs.clone());
        let mut is_done = true;
        for tracked in jobs.unwrap_or_default().into_values().filter(is_affected) {
            let is_late = uptime() > fault.first_seen + RETRY_MILLISECONDS;
            let notice = |words: &str| {
                let (job, node) = (tracked.record.run.job, monitor.node.name());
                let message = format!("job {job} {words}: {} on {node}", fault.finding.name);
                let mut notice = Notice::new(Event::Incident, NodeStep::Requeue, node, message);
                notice.details.signal = Some(fault.finding.signal.name().into());
                notice.for_job(job.get())
            };
            match requeue_or_notify(&tracked, &fault, monitor) {
                Ok(Handling::Requeued) => monitor.announce(notice("was requeued")),
                Ok(Handling::Told) => {
                    monitor.announce(notice("cannot be requeued, and its owner was told"))
                }
                Ok(Handling::Gone) | Err(Error::NoSuchJob(_)) => {}
                Err(error) if is_late => {
                    monitor.announce(notice(&format!("could not be requeued ({error})")).failed());
                }
                Ok(Handling::Ending) | Err(_) if !is_late => {
                    is_done = false;
                    continue;
                }
                _ => {}
            }
            monitor
                .state()
                .gpu_jobs
                .entry(tracked.record.run)
                .and_modify(|it| it.is_handled = true);
        }
        if is_done {
            monitor.update(|health, _, _| health.followed_up(&fault.finding.name));
        }
    }
}

enum Handling {
    Requeued,
    /// The job cannot be requeued, so its owner was told.
    Told,
    /// The job is completing. Its final state shows once its epilog has ended.
    Ending,
    /// The job has succeeded or been cancelled, or another of its nodes has requeued it.
    Gone,
}

fn requeue_or_notify(
    tracked: &GpuJob,
    fault: &Fault,
    monitor: &Monitor,
) -> Result<Handling, Error> {
    let job = QueueEntry::of(tracked.record.run.job)?;
    match job.state.as_str() {
        _ if job.restarts != tracked.record.run.restart => return Ok(Handling::Gone),
        "COMPLETING" => return Ok(Handling::Ending),
        "RUNNING" | "SUSPENDED" | "FAILED" | "NODE_FAIL" => {}
        _ => return Ok(Handling::Gone),
    }
    let why = format!(
        "a GPU that it had on {} has failed ({}), which is not a fault in the job",
        monitor.node, fault.finding.name
    );
    let may_requeue = job.is_batch && job.may_requeue;
    let note = match may_requeue {
        true => format!("{}{why}", comment::REQUEUED),
        false => format!("{why}; check its results, and submit it again"),
    };
    // Slurm refuses the message and the comment for an ended job. The audit log still has the reason.
    let _ = job.notify(&format!("sguard: {note}"));
    if may_requeue {
        job.requeue()?;
    }
    let _ = job.set_note(Some(&note));
    Ok(if may_requeue { Handling::Requeued } else { Handling::Told })
}
