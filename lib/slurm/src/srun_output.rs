//! Where srun writes its tasks' output. The plugin in srun finds that out, and tells the nodes.

use std::fmt;

use sguard_types::ClassName;

/// srun passes on each variable whose name begins with `SLURM`, whatever `--export` says.
pub const VARIABLE: &str = "SLURM_SGUARD_OUTPUT";
/// Set in the SPANK environment of a job whose srun has [`SrunOutput::Elsewhere`].
pub const REDIRECTED: &str = "SGUARD_REDIRECTED";

/// A user can forge this value, so it guards only against mistakes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SrunOutput {
    /// The srun runs in a job of this class.
    InJob(ClassName),
    /// To a terminal, to nowhere, or to files that the nodes open.
    Terminal,
    /// To a file or a pipe where srun runs.
    Elsewhere,
}

impl SrunOutput {
    pub fn parse(text: &str) -> Self {
        match text.strip_prefix("job:").map(ClassName::new) {
            Some(Ok(class)) => Self::InJob(class),
            _ if text == "terminal" => Self::Terminal,
            _ => Self::Elsewhere,
        }
    }

    /// From the values of `--output` and `--error`, and whether srun's own stdout and stderr are
    /// terminals or `/dev/null`.
    pub fn of(output: Option<&str>, error: Option<&str>, are_terminals: [bool; 2]) -> Self {
        // Without `--error`, errors follow `--output`.
        let mut streams = [output, error.or(output)].into_iter().zip(are_terminals);
        match streams.any(|(pattern, is_terminal)| reaches_local_file(pattern, is_terminal)) {
            true => Self::Elsewhere,
            false => Self::Terminal,
        }
    }
}

impl fmt::Display for SrunOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InJob(class) => write!(f, "job:{class}"),
            Self::Terminal => f.write_str("terminal"),
            Self::Elsewhere => f.write_str("elsewhere"),
        }
    }
}

/// Whether a stream can reach a file or a pipe where srun runs. A pattern that is in doubt counts
/// as such a file. See "IO Redirection" in srun(1).
fn reaches_local_file(pattern: Option<&str>, is_terminal: bool) -> bool {
    let is_for_each_task = |after_percent: &str| {
        let letter = after_percent.trim_start_matches(|it: char| it.is_ascii_digit());
        letter.starts_with(['t', 'n', 'N'])
    };
    match pattern {
        // These go to srun's own stream. Task 0 always exists. A higher number can name a file.
        None | Some("0") => !is_terminal,
        // So does any name that begins with `all` or `-`.
        Some(it) if it.to_lowercase().starts_with("all") || it.starts_with('-') => !is_terminal,
        Some("none" | "/dev/null") => false,
        // A backslash or `%%` turns off the expansion of the pattern.
        Some(it) if it.contains('\\') || it.contains("%%") => true,
        // The nodes themselves open a file for each task or node.
        Some(it) => !it.split('%').skip(1).any(is_for_each_task),
    }
}

#[cfg(test)]
mod tests {
    use super::SrunOutput::{Elsewhere, Terminal};
    use super::*;

    #[test]
    fn only_output_that_can_reach_no_file_or_pipe_at_srun_counts_as_shown_on_a_terminal() {
        for (output, error, are_terminals, expected) in [
            (None, None, [true, true], Terminal),
            (None, None, [false, true], Elsewhere),
            (None, None, [true, false], Elsewhere),
            (Some("copy"), None, [true, true], Elsewhere),
            (Some("job-%j.out"), None, [true, true], Elsewhere),
            (Some("7"), None, [true, true], Elsewhere),
            (None, Some("copy"), [true, true], Elsewhere),
            (Some("/data/phi/%j.%3t"), None, [false, false], Terminal),
            (Some("/data/phi/%N"), Some("all"), [true, false], Elsewhere),
            (Some("all-%t"), None, [false, true], Elsewhere),
            (Some("a\\%t"), None, [true, true], Elsewhere),
            (Some("none"), None, [false, false], Terminal),
        ] {
            let found = SrunOutput::of(output, error, are_terminals);
            assert_eq!(found, expected, "{output:?} {error:?}");
        }
    }

    #[test]
    fn an_unknown_word_promises_nothing() {
        let in_job = SrunOutput::InJob(ClassName::new("phi").unwrap());
        for known in [in_job, Terminal, Elsewhere] {
            assert_eq!(SrunOutput::parse(&known.to_string()), known);
        }
        assert_eq!([SrunOutput::parse(""), SrunOutput::parse("job:")], [Elsewhere, Elsewhere]);
    }
}
