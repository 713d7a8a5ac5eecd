//! The directory in which a batch job is to start. It can hold sensitive data, so never record it.

use std::path::PathBuf;

use sguard_types::JobId;

use crate::{Error, command};

pub fn work_dir_of(job: JobId) -> Result<PathBuf, Error> {
    // The id of an array's last task also stands for the others, which share its directory.
    let shown =
        command::stdout("bin/squeue", &["--noheader", "--format=%Z", &format!("--jobs={job}")])?;
    shown.lines().next().map(PathBuf::from).ok_or_else(|| command::unreadable("bin/squeue"))
}
