//! Runs Slurm's commands, by their full paths, because a prolog has no `PATH`.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::process::{Command, Output, Stdio};

use sguard_slurm_config::SlurmConf;
use sguard_sys::child::Limits;
use sguard_types::text::printable;

use crate::Error;

/// Longer than Slurm's commands wait by themselves for a backup controller to take over.
pub const LIMITS: Limits = Limits::seconds(180);

/// A command with a clean environment. `program` is relative to Slurm's prefix: `bin/squeue`.
pub fn prepared(program: &str) -> Command {
    let mut command = Command::new(sguard_slurm_config::program(program));
    // Variables such as SQUEUE_USERS would silently filter the answer.
    command.env_clear().env("SLURM_CONF", SlurmConf::locate()).env("SLURM_TIME_FORMAT", "%s");
    // Without this, squeue shortens an array's list of tasks.
    command.env("SLURM_BITSTR_LEN", "0").stdin(Stdio::null());
    command
}

/// Runs an scontrol command that prints nothing of interest.
pub fn scontrol(arguments: &[&str]) -> Result<(), Error> {
    stdout("bin/scontrol", arguments).map(drop)
}

/// Turns a failure to run, or an exit status other than 0, into an error.
pub fn checked(program: &'static str, output: io::Result<Output>) -> Result<Output, Error> {
    let failed = |cause: &str| Error::Command { program, cause: printable(cause.trim(), 300) };
    let output = output.map_err(|error| failed(&error.to_string()))?;
    match output.status.success() {
        true => Ok(output),
        false => Err(failed(&String::from_utf8_lossy(&[output.stderr, output.stdout].concat()))),
    }
}

pub fn stdout(program: &'static str, arguments: &[&str]) -> Result<String, Error> {
    let output = checked(program, LIMITS.output(prepared(program).args(arguments)))?;
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub fn unreadable(program: &'static str) -> Error {
    Error::Command { program, cause: "its answer has a form that sguard does not know".into() }
}

/// The rows that sinfo or squeue print for `fields`, which are either all names or all letters such
/// as `%i`. One unreadable row fails the whole call, or a caller would think that the job is gone.
pub fn table<const N: usize>(
    program: &'static str,
    fields: [&str; N],
    options: &[&str],
) -> Result<Vec<[String; N]>, Error> {
    // Slurm escapes nothing, and a user can put any byte in an account or a path. So each cell ends
    // in a random marker, which comes from a hash whose key the kernel chooses.
    let marker = RandomState::new().hash_one(program);
    let (cell_end, row_end) = (format!("\x1f{marker:016x}"), format!("\x1e{marker:016x}"));
    let (format, option, variable) = match fields.iter().all(|field| field.starts_with('%')) {
        true => (fields.join(&cell_end) + &row_end, "--format", "SQUEUE_FORMAT"),
        false => {
            let format = format!("{}:{row_end}", fields.join(&format!(":{cell_end},")));
            (format, "--Format", "SQUEUE_FORMAT2")
        }
    };
    let mut command = prepared(program);
    command.args(["--noheader", "--all"]).args(options);
    if program == "bin/squeue" {
        // Otherwise it also asks slurmctld about the federation.
        command.arg("--local");
    }
    // Other users on this host can read arguments, so the marker goes in a variable where possible.
    // sinfo has no such variable, but shows only what admins write. squeue ignores the variable for
    // steps; a user who read the marker in time could add a step's row or make the table
    // unreadable, but could not change another row.
    match program == "bin/squeue" && !options.contains(&"--steps") {
        true => command.env(variable, format),
        false => command.arg(format!("{option}={format}")),
    };
    let shown = checked(program, LIMITS.output(&mut command))?.stdout;
    rows(&String::from_utf8_lossy(&shown), &cell_end, &row_end).ok_or_else(|| unreadable(program))
}

fn rows<const N: usize>(shown: &str, cell_end: &str, row_end: &str) -> Option<Vec<[String; N]>> {
    let row_end = format!("{row_end}\n");
    let cells = |row: &str| {
        let cells = row.strip_suffix(&row_end)?.split(cell_end);
        Vec::from_iter(cells.map(String::from)).try_into().ok()
    };
    shown.split_inclusive(&row_end).map(cells).collect()
}

/// `None` if the cell is one of Slurm's ways to write "no value".
pub fn given(cell: &str) -> Option<&str> {
    Some(cell).filter(|cell| !["", "(null)", "N/A"].contains(cell))
}

#[cfg(test)]
mod tests {
    fn read(shown: &str) -> Option<Vec<[String; 2]>> {
        super::rows(shown, "<c>", "<r>")
    }

    #[test]
    fn a_cell_can_hold_anything() {
        let shown = "1<c>\n2\x1f\x1e\n<r>\n3<c><r>\n";
        assert_eq!(read(shown).unwrap(), [["1", "\n2\x1f\x1e\n"], ["3", ""]]);
    }

    #[test]
    fn one_broken_row_fails_the_whole_table() {
        for broken in ["1<c>2<r>\n3<r>\n", "1<c>2<c>3<r>\n", "1<c>2"] {
            assert_eq!(read(broken), None, "{broken:?}");
        }
    }
}
