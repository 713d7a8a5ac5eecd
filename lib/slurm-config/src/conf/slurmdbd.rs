//! Whether the running slurmdbd keeps each user's jobs from the others.

use std::os::unix::process::CommandExt;
use std::path::Path;

use super::SlurmConf;
use super::settings::hides_jobs;
use crate::command::{self, LIMITS};
use crate::{Error, Release};

/// It has no jobs of its own, and no role in Slurm.
const NOBODY: u32 = 65534;

impl SlurmConf {
    /// As [`Self::hides_jobs`], of the settings that slurmdbd is running with.
    /// From 26.05 on, only root gets an answer.
    pub fn ask_whether_slurmdbd_hides_jobs() -> Result<bool, Error> {
        // From then on sacctmgr prints slurm.conf's value, and calls it slurmdbd's.
        if Release::installed()? >= Release(26, 5) {
            return Ok(!shows_jobs_to_nobody()? && !runs_here_without_hiding());
        }
        let shown = command::stdout("bin/sacctmgr", &["show", "config"])?;
        // slurm.conf's own line comes first.
        let mut lines = shown.lines().skip_while(|line| !line.starts_with("SlurmDBD config"));
        let value = lines.find_map(|line| line.strip_prefix("PrivateData"));
        value.map(hides_jobs).ok_or_else(|| command::unreadable("bin/sacctmgr"))
    }

    /// For slurmdbd.conf. slurmdbd writes this file anew when it starts.
    pub fn slurmdbd_pid_file(&self) -> &Path {
        self.get("PidFile").unwrap_or("/run/slurmdbd.pid").as_ref()
    }
}

/// A slurmdbd that hides jobs answers at once. The short span spares one that does not.
fn shows_jobs_to_nobody() -> Result<bool, Error> {
    let shows_any_since = |start| {
        let mut sacct = command::prepared("bin/sacct");
        sacct.args(["--allusers", "--allocations", "--noheader", "--format=JobIDRaw", start]);
        let shown = LIMITS.output(sacct.gid(NOBODY).uid(NOBODY));
        command::checked("bin/sacct", shown).map(|shown| !shown.stdout.is_empty())
    };
    Ok(shows_any_since("--starttime=now-10minutes")? || shows_any_since("--starttime=now-30days")?)
}

/// On a new cluster sacct has no job to show, and only the file tells.
fn runs_here_without_hiding() -> bool {
    let own = SlurmConf::read(&SlurmConf::locate().with_file_name("slurmdbd.conf"));
    own.is_ok_and(|own| own.slurmdbd_pid_file().exists() && !own.hides_jobs())
}
