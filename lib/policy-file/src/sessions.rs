//! Keeps the sessions that one user has on shell nodes to one class and one set of studies.
//!
//! One user's processes on a node can signal each other, and slurmctld cannot tell from which of
//! them a request comes.

use std::collections::BTreeSet;

use sguard_policy::{Policy, StoreUser};
use sguard_slurm::{QueueEntry, comment};
use sguard_types::{ClassName, JobId, Mode};

pub struct NewSession<'a> {
    /// `None` before it is submitted.
    pub job: Option<JobId>,
    pub groups: &'a BTreeSet<String>,
    pub class: &'a ClassName,
    pub account: Option<&'a str>,
    pub study: Option<&'a str>,
}

impl NewSession<'_> {
    /// One of the same user's `sessions` that has another class, or other studies.
    pub fn conflict(&self, policy: &Policy, sessions: &[QueueEntry]) -> Option<JobId> {
        let studies = |account: Option<&str>, study: Option<&str>| {
            let (class, mode, groups) = (Some(self.class), Mode::Enforce, self.groups);
            policy.studies_of(&StoreUser { class, mode, is_confined: true, account, groups, study })
        };
        let own = studies(self.account, self.study);
        let is_peer = |other: &QueueEntry| {
            let study = other.admin_comment.get::<String>(comment::STUDY);
            other.class().as_ref() == Some(self.class)
                && studies(other.account.as_deref(), study.as_deref()) == own
        };
        sessions.iter().find(|other| Some(other.id) != self.job && !is_peer(other)).map(|it| it.id)
    }
}
