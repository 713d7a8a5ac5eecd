//! Requeues the jobs that had a GPU with a fatal fault, and tells their owners why.

use sguard_audit::Event;
use sguard_audit::event::NodeStep;
use sguard_health::Fault;
use sguard_incident::notice::Notice;
use sguard_incident::quarantine;
use sguard_slurm::{Error, QueueEntry, comment};
use sguard_types::Run;

use crate::{Monitor, uptime};

/// For how long after a fault a requeue is retried, while Slurm refuses it or the epilog runs.
const RETRY_MILLISECONDS: u64 = 240_000;

impl Monitor {
    /// Handles the faults for which the node is already drained, so no requeued job can return to it.
    pub fn follow_up(&self) {
        let faults = Vec::from_iter(self.state().health.to_follow_up().cloned());
        let config = self.config();
        let is_wanted = config.policy.as_ref().is_some_and(|policy| policy.incident.requeue);
        for fault in faults {
            let minor = self.state().health.minor_of(&fault);
            let earliest = fault.earliest(&config.health);
            // A quarantine keeps its jobs as they are.
            let jobs = (is_wanted && !quarantine::is_on()).then(|| self.state().gpu_jobs.clone());
            let affected = jobs.into_iter().flatten().filter(|(_, it)| {
                !it.is_handled && it.has(minor) && (!it.has_ended || it.seen_at >= earliest)
            });
            let mut is_done = true;
            for (run, _) in affected {
                let is_handled = self.handle_job(run, &fault);
                self.state().gpu_jobs.entry(run).and_modify(|it| it.is_handled = is_handled);
                is_done &= is_handled;
            }
            if is_done {
                self.update(|health, _, _| health.followed_up(&fault.finding.name));
            }
        }
    }

    /// Returns false if the job has to be tried again later.
    fn handle_job(&self, run: Run, fault: &Fault) -> bool {
        let (node, name) = (self.node.name(), &fault.finding.name);
        let is_late = uptime() > fault.first_seen + RETRY_MILLISECONDS;
        let notice = |words: &str| {
            let message = format!("job {} {words}: {name} on {node}", run.job);
            let mut notice = Notice::new(Event::Incident, NodeStep::Requeue, node, message);
            notice.details.signal = Some(fault.finding.signal.name().into());
            notice.for_job(run.job.get())
        };
        let why = format!(
            "a GPU that it had on {node} has failed ({name}), which is not a fault in the job"
        );
        let handled = match QueueEntry::of(run.job) {
            // Another of the job's nodes has requeued it.
            Ok(job) if job.restarts != run.restart => return true,
            Ok(job) => match job.state.as_str() {
                "RUNNING" | "SUSPENDED" | "FAILED" | "NODE_FAIL" => requeue_or_notify(&job, &why),
                // The job's final state shows once its epilog has ended.
                "COMPLETING" => return is_late,
                // The job has succeeded or been cancelled.
                _ => return true,
            },
            Err(error) => Err(error),
        };
        match handled {
            Ok(words) => self.announce(notice(words)),
            Err(Error::NoSuchJob(_)) => {}
            Err(_) if !is_late => return false,
            Err(it) => self.announce(notice(&format!("could not be requeued ({it})")).failed()),
        }
        true
    }
}

/// Returns what became of the job, for the audit record.
fn requeue_or_notify(job: &QueueEntry, why: &str) -> Result<&'static str, Error> {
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
    Ok(if may_requeue { "was requeued" } else { "cannot be requeued, and its owner was told" })
}
