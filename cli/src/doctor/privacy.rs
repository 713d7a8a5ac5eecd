//! Checks of what Slurm shows and stores of a job. A name or a command line can hold sensitive data.

use sguard_slurm_config::SlurmConf;

use super::{Check, Finding, Scope, Site, error, warning};

pub const CHECKS: &[Check] = &[Check {
    name: "job-privacy",
    scope: Scope::Controller,
    needs_root: false,
    sound: "Slurm neither shows nor stores what sensitive jobs say about themselves",
    run: job_privacy,
}];

fn job_privacy(site: &Site) -> Vec<Finding> {
    if site
        .policy
        .as_ref()
        .is_ok_and(|policy| !policy.classes.values().any(|class| class.sensitive))
    {
        return Vec::new();
    }
    let conf = &site.conf;
    let mut findings = Vec::new();
    if !conf.hides_jobs() || sguard_slurm::running_config().is_ok_and(|it| !it.hides_jobs()) {
        findings.push(error(
            "every user can see the names and comments of all jobs",
            "run `sguard enable`, or add jobs to PrivateData in slurm.conf and run `scontrol reconfigure`",
        ));
    }
    if conf.shows_jobs_by_label() {
        findings.push(error(
            "users can see the names and comments of all jobs with their MCS label",
            "take privatedata out of MCSParameters in slurm.conf",
        ));
    }
    if let Some(file) = conf.open_completion_log() {
        findings.push(error(
            format!("every user here can read the names of all past jobs in {}", file.display()),
            "put JobCompLoc in a directory that only SlurmUser can enter",
        ));
    }
    if !conf.has_accounting() {
        return findings;
    }
    let running = sguard_slurm::slurmdbd_hides_jobs();
    if running.as_ref().is_ok_and(|hides| !hides)
        || SlurmConf::read(&conf.beside("slurmdbd.conf")).is_ok_and(|it| !it.hides_jobs())
    {
        findings.push(error(
            "every user can see all past jobs with sacct",
            "run `sguard enable`, or add jobs to PrivateData in slurmdbd.conf and restart slurmdbd",
        ));
    } else if let Err(cause) = running {
        findings.push(warning(
            format!("slurmdbd is not checked: {cause}"),
            "start slurmdbd, and ask as root",
        ));
    }
    for (flag, what) in [
        ("job_script", "scripts"),
        ("job_env", "environments"),
        ("job_comment", "comments"),
        ("job_extra", "extra fields"),
    ] {
        if conf.lists("AccountingStoreFlags", flag) {
            findings.push(warning(
                format!("slurmdbd stores jobs' {what}"),
                format!("take {flag} out of AccountingStoreFlags"),
            ));
        }
    }
    findings.push(warning(
        "slurmdbd stores each job's name and submit line, and Slurm cannot turn that off",
        "guard its database as you do the data, and tell users to keep identifiers out of both",
    ));
    findings
}
