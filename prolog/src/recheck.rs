//! The node's own look at a job. Slurm can move a job after it was admitted, and the policy can change.

use sguard_policy::{ClassName, Mode, Policy, Protections, Reason, Refusal, Request, decide};
use sguard_slurm::{ScriptEnv, Stamp};

/// Why a job does not run on this node.
pub enum Stop {
    Policy(Refusal),
    /// The controller admitted the job under rules that no longer suffice.
    Outdated,
    /// The node cannot do its part.
    Node(String),
}

impl Stop {
    pub fn node(what: &str, error: impl std::fmt::Display) -> Self {
        Self::Node(format!("{what}: {error}"))
    }

    pub fn summary(&self) -> String {
        match self {
            Self::Policy(refusal) => refusal.summary(),
            Self::Outdated => "its class has stricter rules now than when it was submitted".into(),
            Self::Node(cause) => cause.clone(),
        }
    }

    /// For the job's owner.
    pub fn message(&self, job: &ScriptEnv, contact: Option<&str>) -> String {
        let remedy = match self {
            Self::Policy(refusal) => return refusal.message(contact),
            Self::Outdated => "submit it again".into(),
            Self::Node(_) => format!(
                "this is not a fault in your job; ask your admin to run `sguard doctor` on {}",
                job.node
            ),
        };
        format!("sguard: job refused: {}.\nsguard: {remedy}.", self.summary())
    }
}

pub fn stamp_of(job: &ScriptEnv) -> Option<&Stamp> {
    job.stamp.as_ref().ok()?.as_ref()
}

/// A job without a stamp was queued before sguard came, and counts as the default class.
pub fn class_of<'a>(job: &'a ScriptEnv, policy: Option<&'a Policy>) -> Option<&'a ClassName> {
    match stamp_of(job) {
        Some(stamp) => stamp.class.as_ref(),
        None => policy?.default_class.as_ref(),
    }
}

/// The stricter of the stamp and this node's policy, if that lets the job run here.
pub fn protections_for(job: &ScriptEnv, policy: &Policy) -> Result<Protections, Stop> {
    let stamp = stamp_of(job);
    let stamped = stamp.map_or(Protections::ORDINARY, |stamp| stamp.protections.clone());
    if policy.mode == Mode::Observe {
        return Ok(stamped);
    }
    let partition = match (&job.stamp, job.partition.as_deref()) {
        (Err(error), _) => return Err(Stop::Node(error.to_string())),
        (_, None) => return Err(Stop::Node("Slurm did not name the job's partition".into())),
        (Ok(Some(Stamp { class: None, .. })), _) => return Err(Stop::Outdated),
        (_, partition) => partition,
    };
    let class = class_of(job, Some(policy)).map(ClassName::as_str);
    let class = match decide(policy, &Request { class, partition, ..Request::default() }) {
        Ok(admission) => admission.class,
        Err(mut refusal) => {
            // Membership is the controller's to check: a node asks no directory.
            refusal.reasons.retain(|reason| !matches!(reason, Reason::GroupsUnknown { .. }));
            let class = refusal.class.as_ref().and_then(|name| policy.classes.get(name));
            class.filter(|_| refusal.reasons.is_empty()).ok_or(Stop::Policy(refusal))?
        }
    };
    // Too late for both: the scheduler has placed the job, and nobody enforced its groups.
    let shares_nodes = class.protections.needs_whole_nodes() && !stamped.needs_whole_nodes();
    let was_enforced = stamp.is_some_and(|stamp| stamp.mode == Mode::Enforce);
    if shares_nodes || (class.groups.is_some() && !was_enforced) {
        return Err(Stop::Outdated);
    }
    Ok(stamped.stricter(&class.protections))
}
