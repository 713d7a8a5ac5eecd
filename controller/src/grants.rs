//! Closes each grant that has ended: cancels the jobs that still depend on it, and records the end.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use sguard_access::grants::{Grant, Ledger, State};
use sguard_access::groups;
use sguard_audit::event::GrantStep;
use sguard_audit::{Outcome, Record, Spool};
use sguard_daemon::task::repeat;
use sguard_daemon::{FailureLog, Wakeup};
use sguard_policy::{Owner, Policy, ReasonKind, Request, decide};
use sguard_policy_file::queued_job::request_of;
use sguard_slurm::{QueueEntry, comment, read_layout};
use sguard_types::Permit;

use crate::shared::Shared;

const PERIOD: Duration = Duration::from_secs(1);
/// How long a closed grant stays in the ledger. Its audit records stay longer.
const KEPT: SignedDuration = SignedDuration::from_hours(7 * 24);

pub fn close_ended(shared: &Shared, ledger: &Ledger) {
    let mut failures = FailureLog::new("ending grants");
    repeat(&Wakeup::default(), || {
        failures.check(round(shared, ledger));
        shared.are_grants_failing.send_replace(failures.is_failing());
        PERIOD
    });
}

fn round(shared: &Shared, ledger: &Ledger) -> Result<()> {
    let (policy, grants, now) = (shared.common.policy(), ledger.read()?, Timestamp::now());
    shared.grants.send_replace(grants.clone());
    let is_stale = |grant: &Grant| grant.closed_at.is_some_and(|at| at + KEPT < now);
    if grants.iter().any(is_stale) {
        ledger.update(|grants| {
            grants.retain(|grant| !is_stale(grant));
            Ok(())
        })?;
    }
    let ended = grants.iter().filter(|it| it.closed_at.is_none() && it.state(now).is_over());
    // Every grant is tried before the first error is returned.
    let closed = Vec::from_iter(ended.map(|grant| {
        if let Some(permit) = grant.permit() {
            let policy = policy.as_deref().context("there is no valid policy")?;
            cancel_jobs(grant, &permit, &grants, policy)?;
        }
        close(ledger, &grant.id, now)
    }));
    closed.into_iter().collect()
}

fn close(ledger: &Ledger, id: &str, now: Timestamp) -> Result<()> {
    ledger.update(|grants| {
        // The other controller may have been quicker.
        let Some(grant) = grants.iter_mut().find(|it| it.id == id && it.closed_at.is_none()) else {
            return Ok(());
        };
        grant.closed_at = Some(now);
        // `sguard grant revoke` has already recorded a revocation.
        if let state @ (State::Expired | State::Lapsed) = grant.state(now) {
            let message = format!("{}, {}, has {}", grant.title(), grant.subject(), state.name());
            let record = Record::of_grant(grant, GrantStep::End, Outcome::Success, message)?;
            Spool::of_root().append_durably(&record)?;
        }
        Ok(())
    })
}

/// Tries every job before it returns the first error.
fn cancel_jobs(grant: &Grant, ended: &Permit, all: &[Grant], policy: &Policy) -> Result<()> {
    let (now, mut jobs) = (Timestamp::now(), running_jobs(grant)?);
    if !jobs.is_empty() {
        jobs.retain(depends_on(grant, ended, all, policy, now)?);
    }
    if jobs.is_empty() {
        return Ok(());
    }
    let records = Vec::from_iter(jobs.iter().map(|job| cancel(grant, job, now)));
    let left = running_jobs(grant)?;
    let recorded = Vec::from_iter(jobs.iter().zip(records).map(|(job, record)| {
        let record = record?;
        ensure!(left.iter().all(|it| it.id != job.id), "job {} runs on after scancel", job.label);
        Ok(Spool::of_root().append_and_sync(&record)?)
    }));
    recorded.into_iter().collect()
}

/// Returns a test for whether a job still depends on the ended permit. A job does not if its owner
/// has since become entitled in another way.
fn depends_on(
    grant: &Grant,
    ended: &Permit,
    all: &[Grant],
    policy: &Policy,
    now: Timestamp,
) -> Result<impl Fn(&QueueEntry) -> bool> {
    let uid = grant.user.uid;
    let is_alike = |it: &Permit| it.sets_aside(&ended.class, ended.rule);
    let active = all.iter().filter(|it| it.user.uid == uid && it.state(now) == State::Active);
    let mut permits = Vec::from_iter(active.filter_map(Grant::permit));
    // If the class was renamed, no refusal names the permit. The job's AdminComment then decides.
    let is_class_gone = !policy.classes.contains_key(&grant.class) && !permits.iter().any(is_alike);
    // Given the ended permit, a refusal names it in each reason that the permit would have covered.
    permits.push(Permit { until: Timestamp::UNIX_EPOCH, ..ended.clone() });
    let layout = read_layout()?;
    let owner = groups::resolve(policy.groups()).and_then(|gids| groups::facts(uid, &gids)).ok();
    Ok(move |job: &QueueEntry| {
        let started_on = job.admin_comment.all(comment::PERMIT);
        let request = Request {
            class: Some(grant.class.as_str()),
            owner: owner.as_ref().map_or(Owner::Unknown, Owner::from),
            permits: &permits,
            is_open_ended: true,
            was_enforced: !started_on.is_empty(),
            ..request_of(job, policy.classes.get(&grant.class), &layout, now)
        };
        let outlasts_permit = ReasonKind::OutlastsPermit(ended.id.clone());
        decide(policy, &request).is_err_and(|refusal| {
            (is_class_gone && started_on.iter().any(is_alike))
                || refusal.reasons.iter().any(|reason| reason.kind == outlasts_permit)
        })
    })
}

fn running_jobs(grant: &Grant) -> Result<Vec<QueueEntry>> {
    let mut jobs = QueueEntry::placed()?;
    jobs.retain(|it| it.uid == grant.user.uid && it.class().as_ref() == Some(&grant.class));
    jobs.retain(|it| !it.is_off_its_nodes());
    Ok(jobs)
}

/// Returns the audit record, to be written once the job is seen to have stopped.
fn cancel(grant: &Grant, job: &QueueEntry, now: Timestamp) -> Result<Record> {
    let cause = format!("cancelled: {} is {}", grant.title(), grant.state(now).name());
    // The job must be cancelled even if its owner cannot be told.
    let _ = job.set_note(Some(&cause));
    let _ = job.notify(&format!("sguard: job {cause}"));
    job.cancel()?;
    let mut record = Record::of_grant(grant, GrantStep::Cancel, Outcome::Success, cause)?;
    (record.job, record.restart) = (Some(job.id.get()), Some(job.restarts));
    Ok(record)
}
