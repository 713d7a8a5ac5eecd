//! Finds out whether the running slurmdbd hides each user's jobs from other users.

use std::os::unix::process::CommandExt;

use sguard_slurm_config::{SlurmConf, private_data_hides_jobs};

use crate::command::{self, LIMITS};
use crate::{Error, Release};

/// The user `nobody`, who has no jobs and no role in Slurm.
const NOBODY: u32 = 65534;

/// Goes by the settings that slurmdbd is running with. From 26.05 on, only root gets an answer.
pub fn slurmdbd_hides_jobs() -> Result<bool, Error> {
    // From 26.05 on, sacctmgr prints the value from slurm.conf as if it were slurmdbd's.
    if Release::installed()? >= Release(26, 5) {
        return Ok(!shows_jobs_to_nobody()? && !runs_here_without_hiding());
    }
    let shown = command::stdout("bin/sacctmgr", &["show", "config"])?;
    // The settings of slurm.conf come first, and have a PrivateData line too.
    let mut lines = shown.lines().skip_while(|line| !line.starts_with("SlurmDBD config"));
    let value = lines.find_map(|line| line.strip_prefix("PrivateData"));
    value.map(private_data_hides_jobs).ok_or_else(|| command::unreadable("bin/sacctmgr"))
}

/// Asks for the last minutes first, so that a busy slurmdbd need not list a month of jobs.
fn shows_jobs_to_nobody() -> Result<bool, Error> {
    let shows_any_since = |start| {
        let mut sacct = command::prepared("bin/sacct");
        sacct.args(["--allusers", "--allocations", "--noheader", "--format=JobIDRaw", start]);
        let shown = LIMITS.output(sacct.gid(NOBODY).uid(NOBODY));
        command::checked("bin/sacct", shown).map(|shown| !shown.stdout.is_empty())
    };
    Ok(shows_any_since("--starttime=now-10minutes")? || shows_any_since("--starttime=now-30days")?)
}

/// On a new cluster sacct has no job to show, so only slurmdbd.conf can tell.
fn runs_here_without_hiding() -> bool {
    let conf = SlurmConf::read(&SlurmConf::locate().with_file_name("slurmdbd.conf"));
    conf.is_ok_and(|conf| conf.slurmdbd_pid_file().exists() && !conf.hides_jobs())
}
