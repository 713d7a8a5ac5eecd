//! Decides on a change to a job, and keeps it from undoing the restrictions of the job's class.

use sguard_audit::Event;
use sguard_policy::{Paths, Request, Stage};
use sguard_slurm::Stamp;
use sguard_slurm::comment::{CLASS, STUDY};
use sguard_slurm_plugin::{Identity, JobDesc, QueuedJob};
use sguard_types::{ClassName, Isolation, Mode, SHELL_PARTITION, TimeLimit};

use crate::facts::Facts;
use crate::sender::Sender;
use crate::verdict::Verdict;
use crate::{follower, nested, sharing, unfit_nodes};

pub fn decide(change: &mut JobDesc, job: &QueuedJob, by_uid: u32) -> Result<(), String> {
    let sender = match follower::current() {
        Ok(facts) => Sender::of_change(&facts, change, by_uid).map(|it| it.zip(Some(facts))),
        // Without facts a job can still be held or released. But a user who may have a sensitive
        // job cannot set text.
        Err(cause) if change.text_bytes() > 0 && Sender::can_exist(by_uid) => Err(cause),
        Err(_) => Ok(None),
    };
    let new_verdict = || Verdict::new(Event::Modify(None), by_uid);
    let sender = match sender {
        Ok(sender) => sender.filter(|(it, _)| it.can_be_inside() || change.text_bytes() > 0),
        Err(cause) => return Err(new_verdict()?.cannot_decide(cause)),
    };
    let Some((sender, facts)) = sender else {
        return decide_by_class(change, job, by_uid, new_verdict).map(drop);
    };
    let bytes = change.text_bytes();
    let verdict_with_text = || {
        let mut verdict = new_verdict()?;
        verdict.record_text(&sender, bytes)?;
        verdict.record.job = job.identify().ok().map(|identity| identity.id.get());
        Ok(verdict)
    };
    if let Err(objection) = nested::check_change(&facts, &sender, change) {
        return Err(verdict_with_text()?.refuse_sender(&facts, &sender, objection));
    }
    match decide_by_class(change, job, by_uid, verdict_with_text)? {
        true => Ok(()),
        false => verdict_with_text()?.admit_without_rules(&facts, &sender),
    }
}

/// Returns whether it has written an audit record.
fn decide_by_class(
    change: &mut JobDesc,
    job: &QueuedJob,
    by_uid: u32,
    new_verdict: impl Fn() -> Result<Verdict, String>,
) -> Result<bool, String> {
    let needs_decision = change.sets_what_is_judged();
    let sets_nodes =
        change.sets_features() || change.sets_preference() || change.excluded_nodes().is_some();
    let sets_sharing = change.sets_sharing() || change.mcs_label().is_some();
    let sets_others = change.sets_mail() || sets_sharing || change.sets_admin_comment();
    if !(needs_decision || sets_nodes || sets_others) {
        return Ok(false);
    }
    let mut verdict = new_verdict()?;
    let facts = follower::current();
    let enforces_nothing = || facts.as_ref().is_ok_and(|facts| !facts.policy().enforces_any());
    let identity = job.identify();
    unfit_nodes::hold_only_if_pending(change, identity.as_ref().is_ok_and(|it| it.has_nodes))?;
    let Identity { id, account, stamp, .. } = match identity {
        Ok(identity) => identity,
        Err(_) if enforces_nothing() => return Ok(false),
        Err(error) => return Err(verdict.cannot_decide(&error.to_string())),
    };
    verdict.record.job = Some(id.get());
    verdict.record.submission = stamp.as_ref().map(|stamp| stamp.submission.clone());
    if let Some(cause) = undoes_sharing(change, stamp.as_ref()) {
        return Err(verdict.refuse_change(cause));
    }
    // This needs only the stamp, so a prolog can note why it holds a job even without facts.
    stamp.as_ref().inspect(|stamp| keep_protections(change, stamp));
    if !(needs_decision || sets_nodes) {
        return Ok(false);
    }
    let facts = facts.map_err(|cause| verdict.cannot_decide(cause))?;

    // A job from before sguard has no stamp. It must keep the class that its account gives it.
    let of_account = || facts.policy().class_of_account(account.as_deref()?);
    let stamped = stamp.as_ref().and_then(|stamp| stamp.class.as_ref());
    let class = stamped.or_else(of_account);
    let was_enforced = stamp.as_ref().is_some_and(|stamp| stamp.mode == Mode::Enforce);
    class.filter(|_| was_enforced).inspect(|class| keep_placement(change, class, &facts));
    if !needs_decision {
        return Ok(false);
    }

    // To Slurm, an empty value means the default.
    let (new_account, new_partition) = (change.account(), change.partition());
    let old_account = account.as_deref();
    let account = match new_account.as_deref() {
        Some("") => {
            facts.default_account(change.owner()).map_err(|cause| verdict.cannot_decide(cause))?
        }
        new => new.or(account.as_deref()),
    };
    if let Some(stamp) = stamp.as_ref().filter(|it| it.protections.isolation == Isolation::User) {
        let (owner, study) = (change.owner(), stamp.study.as_deref());
        let studies = |account| sharing::studies(&facts, owner, stamped?, account, study);
        if new_account.is_some() && studies(account) != studies(old_account) {
            return Err(
                verdict.refuse_change("the job's account decides its studies and its nodes")
            );
        }
    }
    let partition = match new_partition.as_deref() {
        Some("") => facts.snapshot.layout.default_partition.as_deref(),
        new => new,
    };
    let until_end = || TimeLimit::at_most(change.ends_at()?.duration_since(verdict.record.time));
    // The job's present paths are hidden, and a relative output file follows a new directory.
    let [work_dir, output, error] = change.paths();
    let paths = Paths {
        work_dir: work_dir.as_deref(),
        output: output.as_deref().or(work_dir.as_deref()),
        error: error.as_deref().filter(|file| !file.is_empty()),
        homes: [None; 2],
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
        verdict.name_user(&facts);
    }
    let admission = verdict.decide(&facts, change, request)?;
    verdict.admit(&facts, &admission, partition).map(|()| true)
}

/// Why the change would put the job beside others than those it was admitted for.
fn undoes_sharing(change: &JobDesc, stamp: Option<&Stamp>) -> Option<&'static str> {
    let is_labelled = stamp.is_some_and(|it| it.protections.isolation == Isolation::User);
    if is_labelled && change.mcs_label().is_some() || sharing::has_our_label(change) {
        return Some("sguard gives out such MCS labels itself");
    }
    let is_shell = |list: &str| list.split(',').any(|name| name == SHELL_PARTITION);
    change.partition().is_some_and(|it| is_shell(&it)).then_some("a job cannot become a session")
}

fn keep_protections(change: &mut JobDesc, stamp: &Stamp) {
    if let Some(class) = stamp.class.as_ref().filter(|_| change.sets_admin_comment()) {
        change.edit_admin_comment(|comment| {
            comment.set(CLASS, [class]);
            stamp.study.as_ref().inspect(|&study| comment.set(STUDY, [study]));
        });
    }
    if change.sets_mail() && !stamp.protections.mail {
        change.send_no_mail();
    }
    if change.sets_sharing() && stamp.protections.excludes_others() {
        change.take_whole_nodes();
    }
}

fn keep_placement(change: &mut JobDesc, class: &ClassName, facts: &Facts) {
    let Some(restrictions) = facts.restrictions(class) else { return };
    if change.sets_features() {
        change.require_features(&restrictions.features);
    }
    change.require_features_in_preference(&restrictions.features);
    if change.excluded_nodes().is_some() {
        change.exclude_nodes(&restrictions.barred_nodes);
    }
}
