//! Runs Slurm's own programs, by full path because prologs get no search path.

use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use sguard_policy::text::printable;

use crate::{Error, SlurmConf};

/// `name` is relative to Slurm's prefix, such as `bin/scontrol`.
pub fn program(name: &str) -> PathBuf {
    Path::new(sguard_sys::PREFIX).join(name)
}

pub(crate) fn prepared(program: &str) -> Command {
    let mut command = Command::new(self::program(program));
    // Variables such as SQUEUE_USERS would filter the answer without a word.
    command.env_clear().env("SLURM_CONF", SlurmConf::locate()).env("SLURM_TIME_FORMAT", "%s");
    // Else the tasks of an array are cut short.
    command.env("SLURM_BITSTR_LEN", "0").stdin(Stdio::null());
    command
}

pub(crate) fn run(program: &'static str, arguments: &[&str]) -> Result<Output, Error> {
    let failed = |cause: String| Error::Command { program, cause: printable(cause.trim(), 300) };
    let output =
        prepared(program).args(arguments).output().map_err(|error| failed(error.to_string()))?;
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

pub(crate) fn unreadable(program: &'static str) -> Error {
    Error::Command { program, cause: "its answer has a form that sguard does not know".into() }
}

/// The rows that sinfo or squeue print for `fields`; `None` for a row that does not have them all.
/// Control characters part them, as an account or a comment can hold anything that is printable.
pub(crate) fn table<const N: usize>(
    program: &'static str,
    fields: [&str; N],
    options: &[&str],
) -> Result<Vec<Option<[String; N]>>, Error> {
    let format = format!("--Format={}:\x1e", fields.join(":\x1f,"));
    let shown = stdout(program, &[&["--noheader", "--all", &format], options].concat())?;
    let cells = |row: &str| row.split('\x1f').map(String::from).collect::<Vec<_>>().try_into().ok();
    Ok(shown.split_terminator("\x1e\n").map(cells).collect())
}

/// `None` for Slurm's ways to say that there is nothing.
pub(crate) fn given(cell: &str) -> Option<&str> {
    Some(cell).filter(|cell| !["", "(null)", "N/A"].contains(cell))
}
