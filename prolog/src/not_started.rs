//! Why a job does not start, and how it is stopped without draining a node or losing the job.

use std::fmt::Display;

use sguard_policy::{Reason, Refusal};
use sguard_slurm::{Error, QueueEntry, comment};
use sguard_types::ClassName;

/// Without a limit, a job would be requeued for ever if a node's policy is stricter than the
/// controller's.
const MOST_REQUEUES: u32 = 10;

pub enum NotStarted {
    Policy(Refusal),
    /// Refused only because a node does not meet `node_requires`, so the job may run elsewhere or
    /// later.
    Untrusted(Refusal),
    /// Slurm has put the job on a node with another job, and the class of one of them forbids that.
    SharedNode,
    /// The node has this fault, and is drained for it.
    NodeFault(String),
    /// This host cannot do its part.
    Host(String),
}

impl From<Refusal> for NotStarted {
    fn from(refusal: Refusal) -> Self {
        match refusal.reasons.iter().all(Reason::is_untrusted_node) {
            true => Self::Untrusted(refusal),
            false => Self::Policy(refusal),
        }
    }
}

impl NotStarted {
    /// For `map_err`: `what` says which of this host's duties failed.
    pub fn because<E: Display>(what: &str) -> impl Fn(E) -> Self {
        move |error| Self::Host(format!("{what}: {error}"))
    }

    pub fn class(&self) -> Option<&ClassName> {
        match self {
            Self::Policy(refusal) | Self::Untrusted(refusal) => refusal.class.as_ref(),
            _ => None,
        }
    }

    pub fn reasons(&self) -> &[Reason] {
        match self {
            Self::Policy(refusal) | Self::Untrusted(refusal) => &refusal.reasons,
            _ => &[],
        }
    }

    pub fn summary(&self) -> String {
        match self {
            Self::Policy(refusal) | Self::Untrusted(refusal) => refusal.summary(),
            Self::SharedNode => {
                "another job is on its node or its GPU, and one of the two may not share it".into()
            }
            Self::NodeFault(fault) => format!("its node is out of service ({fault})"),
            Self::Host(cause) => cause.clone(),
        }
    }

    fn remedy(&self, host: &str) -> String {
        match self {
            Self::Policy(refusal) => {
                refusal.reasons.iter().map(Reason::remedy).collect::<Vec<_>>().join("; ")
            }
            Self::Untrusted(_) => format!(
                "it was sent back {MOST_REQUEUES} times; ask your admin to run `sguard doctor` on {host}, then release it"
            ),
            Self::NodeFault(_) => "this is not a fault in your job; submit it again".into(),
            _ => format!(
                "this is not a fault in your job; ask your admin to run `sguard doctor` on {host}"
            ),
        }
    }

    /// For the job's owner.
    pub fn message(&self, host: &str, contact: Option<&str>) -> String {
        match self {
            Self::Policy(refusal) | Self::Untrusted(refusal) => refusal.message(contact),
            _ => {
                format!("sguard: job refused: {}.\nsguard: {}.", self.summary(), self.remedy(host))
            }
        }
    }

    /// Whether a batch job is queued again, rather than held.
    pub fn requeues(&self, job: &QueueEntry) -> bool {
        match self {
            Self::NodeFault(_) => true,
            Self::Untrusted(_) => job.admin_comment.returns_before(job.restarts) < MOST_REQUEUES,
            _ => false,
        }
    }

    /// Holds a batch job, with the reason in its AdminComment, or has it start elsewhere.
    pub fn hold_or_requeue(&self, job: &QueueEntry, host: &str) -> Result<(), Error> {
        let mut comment = job.admin_comment.clone();
        if !self.requeues(job) {
            let note = format!("held: {}; {}", self.summary(), self.remedy(host));
            comment.set_note(Some(&note));
        } else if let Self::Untrusted(_) = self {
            comment.add_return(job.restarts);
        }
        // This is the only way for `sguard-controld` to know the class of a job that was queued
        // before sguard was enabled.
        if let Some(class) = self.class().filter(|&class| job.class().as_ref() != Some(class)) {
            comment.set(comment::CLASS, [class]);
        }
        // This fails for a job from scrontab, which nobody may change. The audit log still has the
        // reason.
        let _ = job.set_admin_comment(&comment);
        if self.requeues(job) {
            return job.requeue_before_start();
        }
        job.hold()?;
        if self.reasons().iter().any(Reason::is_shared_node) {
            // The job's owner may not change this setting. Should it fail, the job is only held
            // once more.
            let _ = job.stop_sharing_nodes();
        }
        Ok(())
    }
}

/// Shows a message to the srun or salloc that waits for the job, as such a job cannot be held.
pub fn notify_client(job: &QueueEntry, message: &str) -> Result<(), Error> {
    message.lines().try_for_each(|line| job.notify(line))
}
