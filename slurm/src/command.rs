//! Runs Slurm's own programs, by full path because prologs get no search path.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use sguard_linux::child::Limits;
use sguard_policy::text::printable;

use crate::{Error, SlurmConf};

/// Longer than Slurm's commands wait by themselves for a backup controller to take over.
pub(crate) const LIMITS: Limits = Limits::seconds(180);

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
    checked(program, LIMITS.output(prepared(program).args(arguments)))
}

pub(crate) fn checked(program: &'static str, output: io::Result<Output>) -> Result<Output, Error> {
    let failed = |cause: String| Error::Command { program, cause: printable(cause.trim(), 300) };
    let output = output.map_err(|error| failed(error.to_string()))?;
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

/// The rows that sinfo or squeue print for `fields`, which are either all names or all letters such
/// as `%i`. If one row cannot be read, none is given: a caller would take it for a job that is gone.
pub(crate) fn table<const N: usize>(
    program: &'static str,
    fields: [&str; N],
    options: &[&str],
) -> Result<Vec<[String; N]>, Error> {
    // Slurm escapes nothing, and a user can put any byte in an account or a path. So each cell ends
    // in a word that nobody can foresee: the kernel gives the hash a random key.
    let end = format!("\x1f{:016x}", RandomState::new().hash_one(program));
    let are_letters = fields.iter().all(|field| field.starts_with('%'));
    let format = match are_letters {
        true => fields.map(|field| format!("{field}{end}")).concat(),
        false => fields.map(|field| format!("{field}:{end}")).join(","),
    };
    let mut command = prepared(program);
    command.args(["--noheader", "--all"]).args(options);
    match (program, are_letters) {
        // Not in an argument, which a user on this host could read and put in a job in time.
        ("bin/squeue", true) => command.env("SQUEUE_FORMAT", format),
        ("bin/squeue", false) => command.env("SQUEUE_FORMAT2", format),
        // sinfo has no such variable, and shows only what admins have written.
        (_, true) => command.arg(format!("--format={format}")),
        (_, false) => command.arg(format!("--Format={format}")),
    };
    let shown = checked(program, LIMITS.output(&mut command))?.stdout;
    rows(&String::from_utf8_lossy(&shown), &end).ok_or_else(|| unreadable(program))
}

/// Counts the cells, as one may begin with a line break just as a row does.
fn rows<const N: usize>(mut shown: &str, end: &str) -> Option<Vec<[String; N]>> {
    let mut rows = Vec::new();
    while !shown.is_empty() {
        let mut row = [const { String::new() }; N];
        for cell in &mut row {
            let (text, rest) = shown.split_once(end)?;
            (*cell, shown) = (text.to_owned(), rest);
        }
        shown = shown.strip_prefix('\n')?;
        rows.push(row);
    }
    Some(rows)
}

/// `None` for Slurm's ways to say that there is nothing.
pub(crate) fn given(cell: &str) -> Option<&str> {
    Some(cell).filter(|cell| !["", "(null)", "N/A"].contains(cell))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_can_hold_anything_and_a_row_that_is_cut_spoils_the_table() {
        let shown = "1<>\n2\x1f\x1e\n<>\n3<><>\n";
        assert_eq!(rows::<2>(shown, "<>").unwrap(), [["1", "\n2\x1f\x1e\n"], ["3", ""]]);
        for broken in ["1<>2<>\n3<>\n", "1<>2<>3<>\n", "1<>2<>"] {
            assert_eq!(rows::<2>(broken, "<>"), None, "{broken:?}");
        }
    }
}
