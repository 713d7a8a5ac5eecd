//! Ends what has ended: it records each grant's end, and cancels the jobs that still rest on it.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use sguard_access::grants::{Grant, Ledger, State};
use sguard_access::groups;
use sguard_audit::{Outcome, Record, Spool};
use sguard_daemon::bell::Bell;
use sguard_daemon::{Alarm, repeat};
use sguard_policy::{Owner, Policy, Request, decide};
use sguard_slurm::{QueueEntry, comment, read_layout};
use sguard_sys::thread::locked;
use sguard_types::Permit;

use crate::fleet::View;

const PERIOD: Duration = Duration::from_secs(1);
/// In the ledger, after its end. The audit log has it for good.
const KEPT: SignedDuration = SignedDuration::from_hours(7 * 24);

pub fn start(view: Arc<Mutex<View>>, ledger: Ledger) -> io::Result<()> {
    let mut alarm = Alarm::new("ending grants");
    repeat("grants", Bell::default(), move || {
        let policy = locked(&view).policy.clone();
        let done = ledger.read().map_err(Into::into).and_then(|grants| {
            locked(&view).grants.clone_from(&grants);
            round(&ledger, &grants, policy.as_deref())
        });
        locked(&view).are_grants_failing = alarm.check(done).is_none();
        PERIOD
    })
}

fn round(ledger: &Ledger, grants: &[Grant], policy: Option<&Policy>) -> Result<()> {
    let now = Timestamp::now();
    let is_stale = |grant: &Grant| grant.closed_at.is_some_and(|at| at + KEPT < now);
    if grants.iter().any(is_stale) {
        ledger.update(|grants| {
            grants.retain(|grant| !is_stale(grant));
            io::Result::Ok(())
        })?;
    }
    let ended = grants.iter().filter(|it| it.closed_at.is_none() && it.state(now).is_over());
    // One that fails holds up no other.
    let closed = Vec::from_iter(ended.map(|grant| {
        if let Some(permit) = grant.permit() {
            cancel_jobs(grant, &permit, grants, policy.context("there is no valid policy")?)?;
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
        // A revocation is on record already.
        if let state @ (State::Expired | State::Lapsed) = grant.state(now) {
            let message = format!("{}, {}, has {}", grant.title(), grant.subject(), state.name());
            Spool::of_root().append_durably(&grant.record("end", Outcome::Success, message)?)?;
        }
        Ok(())
    })
}

fn cancel_jobs(grant: &Grant, ended: &Permit, all: &[Grant], policy: &Policy) -> Result<()> {
    let now = Timestamp::now();
    let mut jobs = running_jobs(grant)?;
    if !jobs.is_empty() {
        jobs.retain(rests_on(grant, ended, all, policy, now)?);
    }
    if !jobs.is_empty() {
        cancel_all(grant, &jobs, now)?;
    }
    Ok(())
}

/// A job runs on if its owner has since got the class in another way.
fn rests_on(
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
    // A class that has been renamed gives no reason that names the permit.
    let leaves_orphans =
        !policy.classes.contains_key(&grant.class) && !permits.iter().any(is_alike);
    // With the ended permit, the decision names it in each reason that it would have covered.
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
            ..sguard_policy_file::queued_job::request_of(
                job,
                policy.classes.get(&grant.class),
                &layout,
                now,
            )
        };
        decide(policy, &request).is_err_and(|refusal| {
            (leaves_orphans && started_on.iter().any(is_alike))
                || refusal.reasons.iter().any(|reason| reason.outlasts(ended))
        })
    })
}

/// One that fails holds up no other.
fn cancel_all(grant: &Grant, jobs: &[QueueEntry], now: Timestamp) -> Result<()> {
    let records = Vec::from_iter(jobs.iter().map(|job| cancel(grant, job, now)));
    let left = running_jobs(grant)?;
    let recorded = Vec::from_iter(jobs.iter().zip(records).map(|(job, record)| {
        let record = record?;
        ensure!(left.iter().all(|it| it.id != job.id), "job {} runs on after scancel", job.label);
        Ok(Spool::of_root().append_durably(&record)?)
    }));
    recorded.into_iter().collect()
}

/// Those of its user and its class.
fn running_jobs(grant: &Grant) -> Result<Vec<QueueEntry>> {
    let jobs = QueueEntry::placed()?.into_iter().filter(|it| {
        it.uid == grant.user.uid
            && !it.is_off_its_nodes()
            && it.class().as_ref() == Some(&grant.class)
    });
    Ok(jobs.collect())
}

/// Gives the record, for when the job has been seen to go.
fn cancel(grant: &Grant, job: &QueueEntry, now: Timestamp) -> Result<Record> {
    let cause = format!("cancelled: {} is {}", grant.title(), grant.state(now).name());
    // Being told is a courtesy, and the end is a must.
    let _ = job.set_note(Some(&cause));
    let _ = job.notify(&format!("sguard: job {cause}"));
    job.cancel()?;
    let mut record = grant.record("cancel", Outcome::Success, cause)?;
    (record.job, record.restart) = (Some(job.id.get()), Some(job.restarts));
    Ok(record)
}
