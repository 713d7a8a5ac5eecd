//! Runs Slurm's own programs, by full path because prologs get no search path.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::process::{Command, Output, Stdio};

use sguard_slurm_config::SlurmConf;
use sguard_sys::child::Limits;
use sguard_types::text::printable;

use crate::Error;

/// Longer than Slurm's commands wait by themselves for a backup controller to take over.
pub const LIMITS: Limits = Limits::seconds(180);

pub fn prepared(program: &str) -> Command {
    let mut command = Command::new(sguard_slurm_config::program(program));
    // Variables such as SQUEUE_USERS would filter the answer without a word.
    command.env_clear().env("SLURM_CONF", SlurmConf::locate()).env("SLURM_TIME_FORMAT", "%s");
    // Else the tasks of an array are cut short.
    command.env("SLURM_BITSTR_LEN", "0").stdin(Stdio::null());
    command
}

pub fn run(program: &'static str, arguments: &[&str]) -> Result<Output, Error> {
    checked(program, LIMITS.output(prepared(program).args(arguments)))
}

/// Runs an scontrol command that prints nothing of interest.
pub fn scontrol(arguments: &[&str]) -> Result<(), Error> {
    run("bin/scontrol", arguments).map(drop)
}

pub fn checked(program: &'static str, output: io::Result<Output>) -> Result<Output, Error> {
    let failed = |cause: String| Error::Command { program, cause: printable(cause.trim(), 300) };
    let output = output.map_err(|error| failed(error.to_string()))?;
    if !output.status.success() {
        return Err(failed(
            String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into(),
        ));
    }
    Ok(output)
}

pub fn stdout(program: &'static str, arguments: &[&str]) -> Result<String, Error> {
    Ok(String::from_utf8_lossy(&run(program, arguments)?.stdout).into_owned())
}

pub fn unreadable(program: &'static str) -> Error {
    Error::Command { program, cause: "its answer has a form that sguard does not know".into() }
}

/// The rows that sinfo or squeue print for `fields`, which are either all names or all letters such
/// as `%i`. If one row cannot be read, none is given: a caller would take it for a job that is gone.
pub fn table<const N: usize>(
    program: &'static str,
    fields: [&str; N],
    options: &[&str],
) -> Result<Vec<[String; N]>, Error> {
    // Slurm escapes nothing, and a user can put any byte in an account or a path. So each cell ends
    // in a word that nobody can foresee: the kernel gives the hash a random key.
    let word = RandomState::new().hash_one(program);
    let (cell_end, row_end) = (format!("\x1f{word:016x}"), format!("\x1e{word:016x}"));
    let (format, option, variable) = match fields.iter().all(|field| field.starts_with('%')) {
        true => (fields.join(&cell_end) + &row_end, "--format", "SQUEUE_FORMAT"),
        false => {
            let format = format!("{}:{row_end}", fields.join(&format!(":{cell_end},")));
            (format, "--Format", "SQUEUE_FORMAT2")
        }
    };
    let mut command = prepared(program);
    command.args(["--noheader", "--all"]).args(options);
    // A user on this host can read an argument. But sinfo, which shows only what admins write, has
    // no variable, and squeue ignores it for steps. One who learnt the word in time could add a
    // step's row or spoil the table, and still change no other row.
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

/// `None` for Slurm's ways to say that there is nothing.
pub fn given(cell: &str) -> Option<&str> {
    Some(cell).filter(|cell| !["", "(null)", "N/A"].contains(cell))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_can_hold_anything_and_a_row_that_is_cut_spoils_the_table() {
        let read = |shown| rows::<2>(shown, "<c>", "<r>");
        let shown = "1<c>\n2\x1f\x1e\n<r>\n3<c><r>\n";
        assert_eq!(read(shown).unwrap(), [["1", "\n2\x1f\x1e\n"], ["3", ""]]);
        for broken in ["1<c>2<r>\n3<r>\n", "1<c>2<c>3<r>\n", "1<c>2"] {
            assert_eq!(read(broken), None, "{broken:?}");
        }
    }
}
