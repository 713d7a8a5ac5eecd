//! Runs Slurm's own programs, by full path because prologs get no search path.

use std::path::Path;
use std::process::{Command, Output, Stdio};

use sguard_policy::text::printable;

use crate::{Error, SlurmConf};

/// `program` is relative to Slurm's prefix, such as `bin/scontrol`.
pub(crate) fn run(program: &'static str, arguments: &[&str]) -> Result<Output, Error> {
    let failed = |cause: String| Error::Command { program, cause: printable(cause.trim(), 300) };
    // Variables such as SQUEUE_USERS would filter the answer without a word.
    let output = Command::new(Path::new(sguard_sys::PREFIX).join(program))
        .args(arguments)
        .env_clear()
        .env("SLURM_CONF", SlurmConf::locate())
        .stdin(Stdio::null())
        .output()
        .map_err(|error| failed(error.to_string()))?;
    if !output.status.success() {
        return Err(failed(
            String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into(),
        ));
    }
    Ok(output)
}

pub(crate) fn stdout(program: &'static str, arguments: &[&str]) -> Result<String, Error> {
    Ok(String::from_utf8_lossy(&run(program, arguments)?.stdout).into_owned())
}
