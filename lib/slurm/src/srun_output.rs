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
        let stays_out_of_local_files = |(pattern, is_terminal)| match Target::of(pattern) {
            Target::SrunStream => is_terminal,
            Target::Nowhere | Target::FileOnNode => true,
            Target::FileAtSrun => false,
        };
        if streams.all(stays_out_of_local_files) { Self::Terminal } else { Self::Elsewhere }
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

enum Target {
    SrunStream,
    Nowhere,
    FileOnNode,
    FileAtSrun,
}

impl Target {
    /// See "IO Redirection" in srun(1). A pattern that is in doubt counts as a file on srun's host.
    fn of(pattern: Option<&str>) -> Self {
        let Some(pattern) = pattern else { return Self::SrunStream };
        let is_for_each_task = |after_percent: &str| {
            let letter = after_percent.trim_start_matches(|it: char| it.is_ascii_digit());
            letter.starts_with(['t', 'n', 'N'])
        };
        // A backslash or `%%` turns off the expansion of the pattern.
        let is_escaped = pattern.contains('\\') || pattern.contains("%%");
        match pattern {
            // Task 0 always exists. A higher number can name a file.
            "all" | "-" | "0" => Self::SrunStream,
            "none" | "/dev/null" => Self::Nowhere,
            // Slurm also treats any name that begins with `all` or `-` that way.
            _ if pattern.to_lowercase().starts_with("all") || pattern.starts_with('-') => {
                Self::SrunStream
            }
            _ if !is_escaped && pattern.split('%').skip(1).any(is_for_each_task) => {
                Self::FileOnNode
            }
            _ => Self::FileAtSrun,
        }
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
            assert_eq!(
                SrunOutput::of(output, error, are_terminals),
                expected,
                "{output:?} {error:?}"
            );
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
