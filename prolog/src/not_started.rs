//! Why a job does not start, and how it is stopped without draining a node or losing the job.

use std::fmt::Display;

use sguard_policy::{Reason, ReasonKind, Refusal};
use sguard_slurm::{Error, QueueEntry, comment};
use sguard_types::ClassName;

/// Without it, a job would be requeued for ever by a node with a stricter policy than slurmctld's.
const MOST_REQUEUES: u32 = 10;
pub const NO_LOG: &str = "the audit log cannot be written";

/// Displays as a summary of the reason.
#[derive(Debug, thiserror::Error)]
pub enum NotStarted {
    #[error("{}", .0.summary())]
    Policy(Refusal),
    /// Refused only because a node does not meet `node_requires`, so it may run elsewhere or later.
    #[error("{}", .0.summary())]
    Untrusted(Refusal),
    #[error("another job is on its node or its GPU, and one of the two may not share it")]
    SharedNode,
    /// The node has this fault, and is drained for it.
    #[error("its node is out of service ({0})")]
    NodeFault(String),
    /// This host cannot do its part.
    #[error("{0}")]
    Host(String),
}

impl From<Refusal> for NotStarted {
    fn from(refusal: Refusal) -> Self {
        let is_only_untrusted = refusal.reasons.iter().all(Reason::is_untrusted_node);
        if is_only_untrusted { Self::Untrusted(refusal) } else { Self::Policy(refusal) }
    }
}

impl NotStarted {
    fn refusal(&self) -> Option<&Refusal> {
        match self {
            Self::Policy(refusal) | Self::Untrusted(refusal) => Some(refusal),
            _ => None,
        }
    }

    pub fn class(&self) -> Option<&ClassName> {
        self.refusal()?.class.as_ref()
    }

    pub fn reasons(&self) -> &[Reason] {
        self.refusal().map_or(&[], |refusal| &refusal.reasons)
    }

    fn remedy(&self, host: &str) -> String {
        let ask_admin = format!("ask your admin to run `sguard doctor` on {host}");
        match self {
            Self::Policy(_) => {
                Vec::from_iter(self.reasons().iter().map(|it| it.remedy.as_str())).join("; ")
            }
            Self::Untrusted(_) => {
                format!("it was sent back {MOST_REQUEUES} times; {ask_admin}, then release it")
            }
            Self::NodeFault(_) => "this is not a fault in your job; submit it again".into(),
            _ => format!("this is not a fault in your job; {ask_admin}"),
        }
    }

    /// For the job's owner.
    pub fn message(&self, host: &str, contact: Option<&str>) -> String {
        match self.refusal() {
            Some(refusal) => refusal.message(contact),
            None => format!("sguard: job refused: {self}.\nsguard: {}.", self.remedy(host)),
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
            comment.set_note(Some(&format!("held: {self}; {}", self.remedy(host))));
        } else if let Self::Untrusted(_) = self {
            comment.add_return(job.restarts);
        }
        // This is the only way for `sguard-controld` to know the class of a job that was queued
        // before sguard was enabled.
        if let Some(class) = self.class().filter(|&class| job.class().as_ref() != Some(class)) {
            comment.set(comment::CLASS, [class]);
        }
        // This fails for a scrontab job, which nobody may change. The audit log has the reason.
        let _ = job.set_admin_comment(&comment);
        if self.requeues(job) {
            return job.requeue_before_start();
        }
        job.hold()?;
        if self.reasons().iter().any(|it| it.kind == ReasonKind::SharedNode) {
            // The job's owner may not change this. Should it fail, the job is only held once more.
            let _ = job.stop_sharing_nodes();
        }
        Ok(())
    }
}

/// Shows a message to the srun or salloc that waits for the job, as such a job cannot be held.
pub fn notify_client(job: &QueueEntry, message: &str) -> Result<(), Error> {
    message.lines().try_for_each(|line| job.notify(line))
}

/// For `map_err`: `what` says which of this host's duties failed.
pub fn because<E: Display>(what: &str) -> impl Fn(E) -> NotStarted {
    move |error| NotStarted::Host(format!("{what}: {error}"))
}
