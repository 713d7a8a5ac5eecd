//! Checks of the policy file, and of how it fits the cluster.

use anyhow::Result;
use jiff::Timestamp;
use sguard_access::people::People;
use sguard_access::queued_job::decide_queued;
use sguard_policy::{Contradiction, Policy};
use sguard_setup::fit::{self, Accounting};
use sguard_slurm::{QueueEntry, read_layout};
use sguard_state::files::{check_conf, check_trusted};
use sguard_state::paths;
use sguard_types::Mode;
use sguard_types::text::listed;

use crate::{Findings, Site};

pub fn content(site: &Site, found: &mut Findings) {
    let policy = match &site.policy {
        Ok(policy) => policy,
        // `policy-owner` reports the cause.
        Err(_) if paths::policy().exists() && check_files(site).is_err() => {
            return found.no_policy();
        }
        Err(faults) => {
            let remedy = "correct the policy; test your edit with `sguard policy check`";
            return faults.lines().for_each(|line| found.error(line, remedy));
        }
    };
    let observed = policy.classes.iter().filter(|(_, class)| class.mode == Mode::Observe);
    let observed = listed(observed.map(|(name, _)| name));
    if !observed.is_empty() {
        found.warning(
            format!("observe mode: jobs of class {observed} are neither refused nor protected"),
            "see `sguard audit refusals`, and set mode = \"enforce\" when ready",
        );
    }
    for text in fit::ending_agreements(policy, Timestamp::now()) {
        found.warning(text, "renew the agreement, and update `expires`");
    }
    for text in policy.scratch_warnings() {
        found.warning(text, "add a method to `methods` under [scratch]");
    }
}

pub fn owner(site: &Site, found: &mut Findings) {
    let remedy = "let only root and SlurmUser write it, and check its content; \
                  until then sguard ignores edits of the policy";
    found.require(check_files(site), remedy);
    // The job_submit plugin gets the policy through StateSaveLocation.
    let state = site.conf.state_save_location();
    if site.is_controller
        && let Some(innermost) =
            paths::snapshot(state).ancestors().find(|it| it.starts_with(state) && it.exists())
    {
        let remedy =
            "let only root and SlurmUser write StateSaveLocation; until then jobs are refused";
        found.require(check_trusted(innermost, site.slurm_uid), remedy);
    }
}

/// Fails if other users could change a file of the policy, or of slurm.conf.
fn check_files(site: &Site) -> Result<()> {
    let mut files = vec![paths::policy()];
    if files[0].is_file()
        && let Ok(text) = sguard_policy_file::read_draft(&files[0])
    {
        files.extend(text.included_folder());
        files.extend(text.included.into_iter().flatten().map(|source| source.file));
    }
    files.iter().try_for_each(|file| check_trusted(file, site.slurm_uid))?;
    Ok(check_conf(&site.conf).map(drop)?)
}

pub fn partitions(site: &Site, found: &mut Findings) {
    report(site, found, |policy| fit::partitions(policy, &site.conf, site.layout.as_ref()));
}

pub fn groups(site: &Site, found: &mut Findings) {
    report(site, found, fit::members);
}

pub fn accounts(site: &Site, found: &mut Findings) {
    match Accounting::read(&site.conf) {
        Ok(None) => {}
        Ok(Some(accounting)) => report(site, found, |policy| accounting.contradictions(policy)),
        Err(cause) => found.not_checked(cause, "start slurmctld"),
    }
}

pub fn contradictions(site: &Site, found: &mut Findings) {
    report(site, found, |policy| policy.contradictions(site.layout.as_ref()));
}

fn report(site: &Site, found: &mut Findings, find: impl Fn(&Policy) -> Vec<Contradiction>) {
    let Ok(policy) = &site.policy else { return found.no_policy() };
    find(policy).into_iter().for_each(|it| found.error(it.problem, it.remedy));
}

pub fn running_jobs(site: &Site, found: &mut Findings) {
    let Ok(policy) = &site.policy else { return found.no_policy() };
    match running_but_refused(policy) {
        Ok(jobs) if jobs.is_empty() => {}
        Ok(jobs) => found.warning(
            format!("running, and would be refused today: job {}", listed(jobs)),
            "see why with `sguard explain --job ID`, and cancel any job that must not finish",
        ),
        Err(cause) => found.not_checked(cause, "start slurmctld"),
    }
}

fn running_but_refused(policy: &Policy) -> Result<Vec<String>> {
    let (jobs, layout) = (QueueEntry::unfinished()?, read_layout()?);
    let (mut people, mut refused) = (People::new(policy)?, Vec::new());
    for job in jobs.into_iter().filter(|job| !job.is_pending()) {
        if decide_queued(policy, &job, people.with_uid(job.uid)?, &layout, false).is_err() {
            refused.push(job.label);
        }
    }
    Ok(refused)
}
