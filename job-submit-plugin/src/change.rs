//! A change to a job: judge what it sets, and keep what the class gave the job.

use sguard_audit::Action;
use sguard_policy::{ClassName, Mode, Paths, Request, Stage, TimeLimit};
use sguard_slurm::Stamp;
use sguard_slurm::plugin::{Identity, JobDesc, QueuedJob};

use crate::facts::Facts;
use crate::follower;
use crate::verdict::Verdict;

pub fn judge(change: &mut JobDesc, job: &QueuedJob, by_uid: u32) -> Result<(), String> {
    let needs_decision = change.sets_what_is_judged();
    let sets_nodes =
        change.sets_features() || change.sets_preference() || change.sets_excluded_nodes();
    let sets_others = change.sets_mail() || change.sets_sharing() || change.sets_admin_comment();
    if !(needs_decision || sets_nodes || sets_others) {
        return Ok(());
    }
    let mut verdict = Verdict::new(Action::Modify, by_uid)?;
    let facts = follower::current();
    let Identity { id, account, stamp } = match job.identify() {
        Ok(identity) => identity,
        Err(_) if facts.as_ref().is_ok_and(|facts| !facts.policy().enforces_any()) => return Ok(()),
        Err(error) => return Err(verdict.cannot_decide(&error.to_string())),
    };
    verdict.record.job = Some(id.get());
    verdict.record.submission = stamp.as_ref().map(|stamp| stamp.submission.clone());
    // The stamp is enough for these, so a job can be held with its reason while there are no facts.
    stamp.as_ref().inspect(|stamp| keep_protections(change, stamp));
    if !(needs_decision || sets_nodes) {
        return Ok(());
    }
    let facts = facts.map_err(|cause| verdict.cannot_decide(cause))?;

    // A job from before sguard has no stamp. It cannot shed the class that its account gives it.
    let of_account = || facts.policy().class_of_account(account.as_deref()?);
    let stamped = stamp.as_ref().and_then(|stamp| stamp.class.as_ref());
    let class = stamped.or_else(of_account);
    let was_enforced = stamp.as_ref().is_some_and(|stamp| stamp.mode == Mode::Enforce);
    class.filter(|_| was_enforced).inspect(|class| keep_placement(change, class, &facts));
    if !needs_decision {
        return Ok(());
    }

    // To Slurm, an empty value means the default.
    let (new_account, new_partition) = (change.account(), change.partition());
    let account = match new_account.as_deref() {
        Some("") => {
            facts.default_account(change.owner()).map_err(|cause| verdict.cannot_decide(cause))?
        }
        new => new.or(account.as_deref()),
    };
    let partition = match new_partition.as_deref() {
        Some("") => facts.layout().default_partition.as_deref(),
        new => new,
    };
    let until_end = || TimeLimit::at_most(change.ends_at()?.duration_since(verdict.record.time));
    // The job's present paths are hidden from us, and its output may hang on a new directory.
    let [work_dir, output, error] = change.paths();
    let paths = Paths {
        work_dir: work_dir.as_deref(),
        output: output.as_deref().or(work_dir.as_deref()),
        error: error.as_deref().filter(|file| !file.is_empty()),
    };
    let request = Request {
        paths,
        study: stamp.as_ref().and_then(|stamp| stamp.study.as_deref()),
        stage: Stage::Existing,
        class: class.map(ClassName::as_str),
        account,
        partition,
        time_limit: change.time_limit().max(until_end()),
        was_enforced,
        rests_on_account: stamped.is_none() && class.is_some(),
        ..Request::default()
    };
    if by_uid != change.owner() {
        verdict.record.user = facts.user(by_uid).and_then(|user| user.name.clone());
    }
    let admission = verdict.decide(&facts, change, request)?;
    verdict.admit(&facts, &admission, partition)
}

fn keep_protections(change: &mut JobDesc, stamp: &Stamp) {
    if let Some(class) = stamp.class.as_ref().filter(|_| change.sets_admin_comment()) {
        change.show_class(class);
    }
    if change.sets_mail() && !stamp.protections.mail {
        change.send_no_mail();
    }
    if change.sets_sharing() && stamp.protections.excludes_others() {
        change.take_whole_nodes();
    }
}

fn keep_placement(change: &mut JobDesc, class: &ClassName, facts: &Facts) {
    let Some(shape) = facts.shape(class) else { return };
    if change.sets_features() {
        change.require_features(&shape.features);
    }
    change.require_features_in_preference(&shape.features);
    if change.sets_excluded_nodes() {
        change.exclude_nodes(&shape.barred_nodes);
    }
}
