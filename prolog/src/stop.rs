//! Takes a job that does not start off this node, and keeps more of its kind from coming.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use sguard_policy::Policy;
use sguard_slurm::{Node, QueueEntry, patiently};
use sguard_start_faults::{StartFault, StartFaults};
use sguard_state::job_record::JobRecord;
use sguard_sys::uptime;
use sguard_types::Scope;

use crate::not_started::{NotStarted, entry_of, notify_client};

/// About how long `sguard-controld` needs to see a start fault and steer the pending jobs.
const STEERING_TAKES: Duration = Duration::from_secs(7);

const OTHER_POLICY: &str = "its policy differs from the controller's, so run `sguard enable`";
const SEVERAL_USERS: &str =
    "it has sent back the jobs of several users, whose AdminComment says why";

pub struct Stop<'a> {
    pub record: &'a JobRecord,
    pub node: &'a Node,
    pub policy: Option<&'a Policy>,
    /// The saved job record has the SPANK plugin refuse each task, and tell its user why.
    pub is_on_record: bool,
}

impl Stop<'_> {
    /// Holds or requeues a batch job. Any other is cancelled, unless the job record stops it.
    pub fn job(&self, reason: &NotStarted) -> Result<()> {
        // First, as Slurm gives the node its next job as soon as this one has left.
        let fault = self.start_fault(reason);
        let is_in_service =
            fault.is_some_and(|it| !self.keep_away(|all| all.add_met(it, uptime())));
        let mut entry = entry_of(self.record.run.job)?;
        if is_in_service && entry.is_batch {
            // The job keeps its place on the node meanwhile, so that the queue does not follow it.
            thread::sleep(STEERING_TAKES);
            entry = entry_of(self.record.run.job)?;
        }
        match entry {
            // Another of the job's nodes has already stopped it.
            _ if entry.is_off_its_nodes() => Ok(()),
            _ if entry.is_batch => self.batch_job(&entry, reason),
            _ if self.is_on_record && entry.nodes.len() == 1 => Ok(()),
            _ => {
                let contact = self.policy.and_then(|policy| policy.contact.as_deref());
                let told = notify_client(&entry, &reason.message(self.node.name(), contact));
                Ok(patiently(|| entry.cancel()).and(told)?)
            }
        }
    }

    fn batch_job(&self, entry: &QueueEntry, reason: &NotStarted) -> Result<()> {
        let stopped = reason.hold_or_requeue(entry, self.node.name());
        let has_failed = matches!(reason, NotStarted::NotHere(_));
        let is_for_this_job =
            has_failed || matches!(reason, NotStarted::SharedNode | NotStarted::ShellNodeTaken);
        // Afterwards, because the controller steers only jobs that are pending.
        if let Some(job) = entry.family().filter(|_| is_for_this_job) {
            let failed_user = has_failed.then_some(self.record.uid);
            self.keep_away(|faults| faults.add_avoiding_job(job, failed_user, uptime()));
        }
        Ok(stopped?)
    }

    fn start_fault(&self, reason: &NotStarted) -> Option<StartFault> {
        let fails_several = || sguard_start_faults::read().fails_several_users(self.record.uid);
        let cause = match reason {
            NotStarted::Node(fault) => {
                let cause = without_job(&fault.cause, self.record);
                return Some(StartFault { cause, ..fault.clone() });
            }
            NotStarted::Host(cause) => without_job(cause, self.record),
            NotStarted::OtherPolicy(_) => OTHER_POLICY.into(),
            NotStarted::NotHere(_) if fails_several() => SEVERAL_USERS.into(),
            _ => return None,
        };
        Some(match &self.record.class {
            Some(class) => {
                StartFault::new(&format!("class {class}"), cause, [Scope::Class(class.clone())])
            }
            None => StartFault::new("prolog", cause, [Scope::All]),
        })
    }

    /// Changes the node's start faults and tells Slurm. Gives whether the node is out of service.
    fn keep_away(&self, change: impl FnOnce(&mut StartFaults)) -> bool {
        let report = || -> Result<bool> {
            sguard_start_faults::update(change)?;
            let reported = patiently(|| sguard_start_faults::report(self.node, self.policy))?;
            if let Err(error) = reported.notices.iter().try_for_each(|notice| notice.record()) {
                eprintln!("sguard: cannot record the node's fault: {error}");
            }
            Ok(reported.is_out)
        };
        report()
            .inspect_err(|it| eprintln!("sguard: cannot report the node's fault: {it}"))
            .unwrap_or(false)
    }
}

/// Every user can read a start fault, so it names no path that tells the job or its owner.
fn without_job(cause: &str, record: &JobRecord) -> String {
    let own = [Some(record.run.job.to_string()), Some(record.uid.to_string()), record.user.clone()];
    let is_own =
        |word: &str| word.contains('/') && own.iter().flatten().any(|it| word.contains(it));
    let shown = |word| if is_own(word) { "(a path of the job's)" } else { word };
    Vec::from_iter(cause.split(' ').map(shown)).join(" ")
}

#[cfg(test)]
mod tests {
    use sguard_types::Run;

    use super::*;

    #[test]
    fn a_start_fault_tells_neither_the_job_nor_its_owner() {
        let mut record = JobRecord::new(Run { job: "28".parse().unwrap(), restart: 0 }, 1001);
        record.user = Some("clinician".into());
        let cause = "/scratch/28.0 /run/user/1001 /home/clinician in /scratch (os error 28)";
        let hidden = "(a path of the job's) ".repeat(3);
        assert_eq!(without_job(cause, &record), hidden + "in /scratch (os error 28)");
    }
}
