//! Checks of what Slurm shows and stores of a job. A name or a command line can hold sensitive data.

use super::{Check, Finding, Scope, Site, warning};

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
    let hides_jobs = |conf: &sguard_slurm::SlurmConf| conf.lists("PrivateData", "jobs");
    let mut findings = Vec::new();
    if !hides_jobs(conf) {
        findings.push(warning(
            "every user can see the names and comments of all jobs",
            "add jobs to PrivateData in slurm.conf",
        ));
    }
    if !conf.has_accounting() {
        return findings;
    }
    if sguard_slurm::SlurmConf::read(&conf.beside("slurmdbd.conf"))
        .is_ok_and(|dbd| !hides_jobs(&dbd))
    {
        findings.push(warning(
            "every user can see all past jobs with sacct",
            "add jobs to PrivateData in slurmdbd.conf",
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
