//! Checks what Slurm shows and stores of a job. A name or a command line can hold sensitive data.

use sguard_setup::privacy::Leak;
use sguard_slurm_config::SlurmConf;

use crate::{Findings, Site};

/// The flags of `AccountingStoreFlags` that put a job's text into slurmdbd's database.
const STORE_FLAGS: [(&str, &str); 4] = [
    ("job_script", "scripts"),
    ("job_env", "environments"),
    ("job_comment", "comments"),
    ("job_extra", "extra fields"),
];

/// `PrivateData` has to be right both in the files and in the running daemons.
pub fn job_privacy(Site { conf, policy, .. }: &Site, found: &mut Findings) {
    if policy.as_ref().is_ok_and(|policy| !policy.classes.values().any(|it| it.sensitive)) {
        return;
    }
    let mut report = |leak: Leak| found.error(leak, leak.remedy());
    if !conf.hides_jobs() || sguard_slurm::running_config().is_ok_and(|it| !it.hides_jobs()) {
        report(Leak::Queue);
    }
    Leak::left_to_the_site(conf).for_each(&mut report);
    if !conf.has_accounting() {
        return;
    }
    let running = sguard_slurm::slurmdbd_hides_jobs();
    if matches!(running, Ok(false))
        || SlurmConf::read(&conf.beside("slurmdbd.conf")).is_ok_and(|it| !it.hides_jobs())
    {
        report(Leak::Accounting);
    } else if let Err(cause) = running {
        let remedy = "start slurmdbd, and run `sguard doctor` as root";
        found.warning(format!("slurmdbd is not checked: {cause}"), remedy);
    }
    for (flag, what) in STORE_FLAGS.iter().filter(|it| conf.lists("AccountingStoreFlags", it.0)) {
        let remedy = format!("take {flag} out of AccountingStoreFlags");
        found.warning(format!("slurmdbd stores jobs' {what}"), remedy);
    }
    found.warning(
        "slurmdbd stores each job's name and submit line, and Slurm cannot turn that off",
        "protect its database as you do the data, and tell users to keep identifiers out of job names and arguments",
    );
}
