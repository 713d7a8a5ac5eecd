//! `sguard policy replay`: what a policy makes of past jobs, or of those in the queue.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use jiff::Timestamp;
use serde_json::json;
use sguard_access::people::People;
use sguard_access::queued_job::decide_queued;
use sguard_policy::{Admission, Owner, Policy, Refusal, Request, Stage, decide};
use sguard_policy_file::Loaded;
use sguard_slurm::sacct::{COMMAND, Reader};
use sguard_slurm::{QueueEntry, read_layout};
use sguard_types::ClassName;
use sguard_types::text::listed;

use super::report;
use crate::Output;
use crate::tally::Tally;

const LONGEST_LINE: u64 = 1 << 20;

#[derive(Default)]
pub struct Replay {
    pub jobs: u64,
    pub refused: u64,
    /// The refused ones that are running now.
    pub running: Vec<String>,
    tally: Tally,
    /// The admitted ones, by the class that they come to.
    classes: BTreeMap<ClassName, u64>,
    warnings: Vec<String>,
}

impl Replay {
    /// Whether the job is refused.
    fn count(
        &mut self,
        decision: Result<Admission, Refusal>,
        job: &str,
        user: &str,
        account: Option<&str>,
    ) -> bool {
        self.jobs += 1;
        match &decision {
            Ok(admission) => admission
                .name()
                .into_iter()
                .for_each(|name| *self.classes.entry(name.clone()).or_default() += 1),
            Err(refusal) => {
                self.refused += 1;
                for reason in &refusal.reasons {
                    self.tally.add(
                        reason.rule().into(),
                        || reason.problem().into(),
                        user,
                        account,
                        Some(job),
                    );
                }
            }
        }
        decision.is_err()
    }
}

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
    let replay = match file.filter(|file| *file != Path::new("-")) {
        _ if queue => of_queue(&policy, true)?,
        Some(file) => {
            let opened =
                File::open(file).with_context(|| format!("cannot read {}", file.display()))?;
            of_sacct(&policy, BufReader::new(opened)).with_context(|| file.display().to_string())?
        }
        None if io::stdin().is_terminal() => {
            bail!("name a file, or pipe in the output of `{COMMAND}`")
        }
        None => of_sacct(&policy, io::stdin().lock())?,
    };
    let Replay { jobs, refused, running, tally, classes, warnings } = &replay;
    if out.json {
        out.document(&json!({
            "policy": policy.digest, "jobs": jobs, "refused": refused, "refusals": tally.to_json(),
            "running": running, "admitted": classes, "warnings": warnings,
        }))?;
        return Ok(*refused == 0);
    }
    tally.print(out)?;
    warnings.iter().try_for_each(|warning| out.line(format_args!("sguard: warning: {warning}")))?;
    if !running.is_empty() {
        out.line(format_args!("sguard: running now, and not stopped: job {}", running.join(", ")))?;
    }
    let admitted = listed(classes.iter().map(|(class, count)| format!("{count} as {class}")));
    let admitted =
        if classes.is_empty() { String::new() } else { format!("; admitted: {admitted}") };
    out.line(format_args!("sguard: {refused} of {jobs} job(s) would be refused{admitted}"))?;
    Ok(*refused == 0)
}

/// With `strictly`, observe mode is set aside.
pub fn of_queue(policy: &Policy, strictly: bool) -> Result<Replay> {
    let (jobs, layout) = (QueueEntry::unfinished()?, read_layout()?);
    let (mut people, mut replay) = (People::new(policy)?, Replay::default());
    for job in &jobs {
        let owner = people.with_uid(job.uid)?;
        let user = owner.name.clone().unwrap_or_else(|| job.uid.to_string());
        let decision = decide_queued(policy, job, owner, &layout, strictly);
        if replay.count(decision, &job.label, &user, job.account.as_deref()) && !job.is_pending() {
            replay.running.push(job.label.clone());
        }
    }
    if !nix::unistd::geteuid().is_root() {
        let warning = "Slurm shows a user only their own jobs; run this with sudo to judge all";
        replay.warnings.push(warning.into());
    }
    Ok(replay)
}

fn of_sacct(policy: &Policy, mut input: impl BufRead) -> Result<Replay> {
    let (mut people, mut replay, mut reader) =
        (People::new(policy)?, Replay::default(), Reader::default());
    let (mut bytes, mut strangers, now) = (Vec::new(), BTreeSet::new(), Timestamp::now());
    let old_default = Loaded::live(None).ok().and_then(|loaded| loaded.policy.default_class);
    if let Some(old) =
        old_default.as_ref().filter(|&old| Some(old) != policy.default_class.as_ref())
    {
        replay.warnings.push(format!(
            "jobs of class \"{old}\", today's default, are taken to have named no class"
        ));
    }
    let default_class = old_default.as_ref().or(policy.default_class.as_ref());
    for number in 1.. {
        bytes.clear();
        match input.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut bytes)? as u64 {
            0 => break,
            LONGEST_LINE => {
                bail!("line {number} is longer than 1 MiB, so this is not sacct's output")
            }
            _ => {}
        }
        let Some(job) = reader
            .read(&String::from_utf8_lossy(&bytes))
            .map_err(|cause| anyhow!("line {number}: {cause}"))?
        else {
            continue;
        };
        let facts = people.named(&job.user)?;
        strangers.extend(facts.is_none().then(|| job.user.clone()));
        let request = Request {
            stage: Stage::Existing,
            // The default class is no choice of the user's, so an account may now give another.
            class: job
                .class
                .as_ref()
                .filter(|&class| Some(class) != default_class)
                .map(ClassName::as_str),
            account: job.account.as_deref(),
            owner: Owner::Known {
                name: Some(&job.user),
                groups: &facts.map(|facts| facts.groups.clone()).unwrap_or_default(),
            },
            partition: job.partition.as_deref(),
            qos: job.qos.as_deref(),
            time_limit: job.time_limit,
            starts_at: Some(job.started_at.unwrap_or(now)),
            gpus: job.gpus,
            is_strict: true,
            ..Request::default()
        };
        replay.count(decide(policy, &request), &job.id, &job.user, request.account);
    }
    reader.finish().map_err(anyhow::Error::msg)?;
    if !reader.is_ready() {
        bail!("there is no header of sacct's; use `{COMMAND}`");
    }
    if let missing @ [_, ..] = reader.missing().as_slice() {
        replay
            .warnings
            .push(format!("what needs these columns was not judged: {}", listed(missing)));
    }
    if !strangers.is_empty() {
        replay
            .warnings
            .push(format!("unknown on this host, so in no group: {}", listed(strangers)));
    }
    Ok(replay)
}
