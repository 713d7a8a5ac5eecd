//! `sguard policy replay`.

use std::fs::File;
use std::io::{self, BufReader, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::json;
use sguard_explain::replay::{Refused, Replay, of_queue, of_sacct};
use sguard_policy::Reason;
use sguard_policy_file::Loaded;
use sguard_report::tally::Tally;
use sguard_slurm::sacct::COMMAND;
use sguard_types::text::{counted, listed};

use super::report;
use crate::Output;

pub fn run(
    file: Option<&Path>,
    queue: bool,
    policy: Option<PathBuf>,
    out: &mut Output,
) -> Result<bool> {
    let policy = match Loaded::file(policy) {
        Ok(loaded) => loaded.policy,
        Err(error) => return report(&error, out),
    };
    let mut tally = Tally::default();
    let count = |reason: &Reason, Refused { job, user, account }: Refused| {
        tally.add(reason.rule().into(), || reason.problem().into(), user, account, Some(job));
    };
    let replay = match file.filter(|file| *file != Path::new("-")) {
        _ if queue => of_queue(&policy, count)?,
        Some(file) => {
            let opened =
                File::open(file).with_context(|| format!("cannot read {}", file.display()))?;
            of_sacct(&policy, BufReader::new(opened), count)
                .with_context(|| file.display().to_string())?
        }
        None if io::stdin().is_terminal() => {
            bail!("name a file, or pipe in the output of `{COMMAND}`")
        }
        None => of_sacct(&policy, io::stdin().lock(), count)?,
    };
    let Replay { jobs, refused, running, admitted: classes, warnings } = &replay;
    if out.json {
        out.document(&json!({
            "policy": policy.digest, "jobs": jobs, "refused": refused, "refusals": tally.to_json(),
            "running": running, "admitted": classes, "warnings": warnings,
        }))?;
        return Ok(*refused == 0);
    }
    tally.lines().try_for_each(|line| out.line(line))?;
    warnings.iter().try_for_each(|warning| out.line(format_args!("sguard: warning: {warning}")))?;
    if !running.is_empty() {
        out.line(format_args!("sguard: running now, and not stopped: job {}", running.join(", ")))?;
    }
    let admitted = listed(classes.iter().map(|(class, count)| format!("{count} as {class}")));
    let admitted =
        if classes.is_empty() { String::new() } else { format!("; admitted: {admitted}") };
    let jobs = counted(jobs, "job");
    out.line(format_args!("sguard: {refused} of {jobs} would be refused{admitted}"))?;
    Ok(*refused == 0)
}
