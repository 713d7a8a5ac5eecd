//! `sguard audit`.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde_json::json;
use sguard_audit::{CENTRAL_DIR, Entry, LOCAL_DIR, Outcome, Record, entries, hosts};
use sguard_policy::text::printable;
use sguard_slurm::JobId;

use crate::Output;
use crate::tally::Tally;

/// An empty directory must not verify: it is what a wiped log looks like.
fn require_log(dir: &Path) -> Result<()> {
    match hosts(dir) {
        Ok(hosts) if !hosts.is_empty() => Ok(()),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            bail!("{error}; run this as root")
        }
        Err(error) if error.kind() == ErrorKind::NotADirectory => {
            bail!("{error}; name the directory that holds it")
        }
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        _ => bail!(
            "no audit records in {}; the controller has every host's in {CENTRAL_DIR}, \
             and each host has its own in {LOCAL_DIR}",
            dir.display()
        ),
    }
}

pub fn verify(dir: &Path, out: &mut Output) -> Result<bool> {
    require_log(dir)?;
    let reports = sguard_audit::verify(dir)?;
    let is_intact = reports.iter().all(|report| report.findings.is_empty());
    if out.json {
        out.document(&json!({ "intact": is_intact, "hosts": reports }))?;
        return Ok(is_intact);
    }
    for report in &reports {
        let host = printable(&report.host, 64);
        if report.findings.is_empty() {
            let hash = hex::encode(&report.last_hash[..8]);
            out.line(format_args!("{host}: ok, {} record(s), last hash {hash}", report.records))?;
        }
        for finding in &report.findings {
            out.line(format_args!("{host}: {finding}"))?;
        }
        if report.findings_left_out > 0 {
            out.line(format_args!("{host}: and {} more finding(s)", report.findings_left_out))?;
        }
    }
    out.line(match is_intact {
        true => "sguard: the audit log verifies".into(),
        false => format!("sguard: the audit log does NOT verify; compare it with each host's own copy in {LOCAL_DIR}"),
    })?;
    Ok(is_intact)
}

pub fn show(dir: &Path, job: Option<JobId>, out: &mut Output) -> Result<bool> {
    require_log(dir)?;
    let (found, damaged) = match job {
        None => entries(dir, |_| true)?,
        Some(job) => story(dir, job)?,
    };
    for entry in &found {
        match out.json {
            true => out.line(&entry.line)?,
            false => out.line(describe(entry)?)?,
        }
    }
    require_undamaged(damaged)?;
    match job {
        Some(job) if found.is_empty() => {
            bail!("no record of job {job}; a job's id reaches the log when it starts")
        }
        _ => Ok(true),
    }
}

/// Those that observe mode let through are kept apart from the real ones.
pub fn refusals(dir: &Path, out: &mut Output) -> Result<bool> {
    require_log(dir)?;
    let (found, damaged) = entries(dir, |record| !record.rules.is_empty())?;
    let (mut waived, mut refused) = (Tally::default(), Tally::default());
    for Entry { record, .. } in &found {
        let tally = if record.outcome == Outcome::Success { &mut waived } else { &mut refused };
        let user = record.user.as_ref().or(record.uid.as_ref()).map_or("?", String::as_str);
        let job = record.job.map(|job| job.to_string());
        for rule in &record.rules {
            tally.add(
                rule.clone(),
                || record.message.clone(),
                user,
                record.account.as_deref(),
                job.as_deref(),
            );
        }
    }
    if out.json {
        out.document(&json!({ "observed": waived.to_json(), "refused": refused.to_json() }))?;
    } else {
        for (heading, tally) in
            [("Let through by observe mode", waived), ("Refused or held", refused)]
        {
            out.line(format_args!("{heading}:{}", if tally.is_empty() { " none" } else { "" }))?;
            tally.print(out)?;
        }
    }
    require_undamaged(damaged).map(|()| true)
}

fn require_undamaged(damaged: u64) -> Result<()> {
    ensure!(
        damaged == 0,
        "{damaged} damaged line(s) were left out; `sguard audit verify` names them"
    );
    Ok(())
}

/// A submission is recorded before the job has an id, so the job's later records lead back to it.
fn story(dir: &Path, job: JobId) -> Result<(Vec<Entry>, u64)> {
    let is_of_job = |record: &Record| record.job == Some(job.get());
    let (own, _) = entries(dir, is_of_job)?;
    let submissions: BTreeSet<_> =
        own.into_iter().filter_map(|entry| entry.record.submission).collect();
    Ok(entries(dir, |record| is_of_job(record) || submissions.contains(&record.id))?)
}

fn describe(Entry { host, record, .. }: &Entry) -> Result<String> {
    let action = serde_json::to_value(record.action)?;
    let action = action.as_str().unwrap_or_default();
    let outcome = if record.outcome == Outcome::Success { "ok" } else { "FAIL" };
    let job = record.job.map(|job| match record.restart {
        Some(restart @ 1..) => format!("job {job} (restart {restart})"),
        _ => format!("job {job}"),
    });
    let user = record.user.clone().or(record.uid.as_ref().map(|uid| format!("uid {uid}")));
    let subject: String = job.into_iter().chain(user).map(|part| part + ": ").collect();
    let line = format!(
        "{:.0} {host:<10} {action:<6} {outcome:<4} {subject}{}",
        record.time, record.message
    );
    Ok(printable(&line, 4000))
}
