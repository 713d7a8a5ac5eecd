//! Decides on a job in Slurm's queue as its start would, with its owner's grants.

use jiff::Timestamp;
use sguard_policy::{Admission, Policy, Refusal, Request, UserFacts, decide};
use sguard_policy_file::queued_job::request_of;
use sguard_slurm::{QueueEntry, comment};
use sguard_types::{ClassName, Layout};

use crate::grants;

/// With `is_strict`, a class in observe mode refuses the job as if it were enforced.
pub fn decide_queued<'p>(
    policy: &'p Policy,
    job: &QueueEntry,
    owner: &UserFacts,
    layout: &Layout,
    is_strict: bool,
) -> Result<Admission<'p>, Refusal> {
    let shown = job.class();
    let of_account = || policy.class_of_account(job.account.as_deref()?);
    let name = shown.as_ref().or_else(of_account).or(policy.default_class.as_ref());
    let class = name.and_then(|name| policy.classes.get(name));
    let permits = grants::permits_here(job.uid);
    let request = Request {
        class: shown.as_ref().map(ClassName::as_str),
        owner: owner.into(),
        is_strict,
        permits: &permits.unwrap_or_else(|_| job.admin_comment.all(comment::PERMIT)),
        // The time limit was compared with the permits at submission, or will be cut to fit.
        is_open_ended: true,
        ..request_of(job, class, layout, Timestamp::now())
    };
    decide(policy, &request)
}
