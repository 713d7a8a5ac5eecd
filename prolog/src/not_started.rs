//! Why a job does not start, and how it is stopped without being lost. A job is held only for a
//! fault of its own. For any other it is requeued.

use std::fmt::Display;

use sguard_policy::{Reason, ReasonKind, Refusal};
use sguard_slurm::{Error, QueueEntry, comment, patiently};
use sguard_start_faults::StartFault;
use sguard_types::{ClassName, JobId};

pub const NO_LOG: &str = "the audit log cannot be written";

/// Displays as a summary of the reason.
#[derive(Debug, thiserror::Error)]
pub enum NotStarted {
    /// The policy refuses the job.
    #[error("{}", .0.summary())]
    Policy(Refusal),
    /// The job has another fault of its own.
    #[error("{problem}")]
    Job { problem: String, remedy: &'static str },

    /// The node's policy refuses the job, and is not the one by which the controller let it start.
    #[error("{}", .0.summary())]
    OtherPolicy(Refusal),
    /// Refused only because a node does not meet `node_requires`.
    #[error("{}", .0.summary())]
    Untrusted(Refusal),
    #[error("another job is on its node or its GPU, and one of the two may not share it")]
    SharedNode,
    /// Without Landlock, nothing would keep the two sessions apart.
    #[error("this shell node serves one user at a time, and another user has a session on it")]
    ShellNodeTaken,
    /// This job cannot start on this node now, though others of its class can.
    #[error("{0}")]
    NotHere(String),
    /// The node has this fault, and is drained for it.
    #[error("its node is out of service ({0})")]
    Drained(String),
    /// This host cannot do its part for the job's class.
    #[error("{0}")]
    Host(String),
    /// The node cannot start the jobs that the fault names.
    #[error("{}", .0.cause)]
    Node(StartFault),
    /// The controller has not done its part, which another node cannot mend.
    #[error("{0}")]
    Controller(String),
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
            Self::Policy(it) | Self::OtherPolicy(it) | Self::Untrusted(it) => Some(it),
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
        let again = "this is not a fault in your job; submit it again";
        match self {
            Self::Policy(it) | Self::OtherPolicy(it) | Self::Untrusted(it) => {
                Vec::from_iter(it.reasons.iter().map(|it| it.remedy.as_str())).join("; ")
            }
            Self::Job { remedy, .. } => (*remedy).into(),
            Self::ShellNodeTaken => {
                "try again later, or use a compute node: srun --data-class=NAME --pty bash".into()
            }
            Self::Drained(_) | Self::Controller(_) => again.into(),
            _ => format!("{again}, or ask your admin to run `sguard doctor` on {host}"),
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
    pub fn requeues(&self) -> bool {
        !matches!(self, Self::Policy(_) | Self::Job { .. })
    }

    fn requeue_note(&self, host: &str) -> String {
        match self.refusal() {
            Some(_) => format!("{}{self}", comment::REQUEUED),
            None => format!("{}it could not start on {host}: {self}", comment::REQUEUED),
        }
    }

    /// Holds a batch job or has it start elsewhere, with the reason in its AdminComment.
    pub fn hold_or_requeue(&self, job: &QueueEntry, host: &str) -> Result<(), Error> {
        let (mut comment, requeues) = (job.admin_comment.clone(), self.requeues());
        let held = || format!("held: {self}; {}", self.remedy(host));
        comment.set_note(Some(&if requeues { self.requeue_note(host) } else { held() }));
        // This is the only way for `sguard-controld` to know the class of a job that was queued
        // before sguard was enabled.
        if let Some(class) = self.class().filter(|&class| job.class().as_ref() != Some(class)) {
            comment.set(comment::CLASS, [class]);
        }
        // This fails for a scrontab job, which nobody may change. The audit log has the reason.
        let _ = patiently(|| job.set_admin_comment(&comment));
        if requeues {
            return patiently(|| job.requeue_before_start());
        }
        patiently(|| job.hold())?;
        if self.reasons().iter().any(|it| it.kind == ReasonKind::SharedNode) {
            // The job's owner may not change this. Should it fail, the job is only held once more.
            let _ = job.stop_sharing_nodes();
        }
        Ok(())
    }
}

/// The job's entry in the queue. It waits for a slurmctld that is stalled or restarting.
pub fn entry_of(job: JobId) -> Result<QueueEntry, Error> {
    patiently(|| QueueEntry::of(job))
}

/// Shows a message to the srun or salloc that waits for the job, as such a job cannot be held.
pub fn notify_client(job: &QueueEntry, message: &str) -> Result<(), Error> {
    message.lines().try_for_each(|line| job.notify(line))
}

/// For `map_err`: `what` says which of this host's duties failed.
pub fn because<E: Display>(what: &str) -> impl Fn(E) -> NotStarted {
    move |error| NotStarted::Host(format!("{what}: {error}"))
}

/// For `map_err`, on a question to slurmctld.
pub fn unanswered(error: impl Display) -> NotStarted {
    NotStarted::Controller(format!("slurmctld did not describe the job: {error}"))
}
