//! How the commands report their progress and their results to the program.

use indicatif::{HumanBytes, ProgressBar};
use sguard_types::text::counted;

/// Shows the user what a command is doing while it runs.
pub trait Feedback {
    /// Finding the total can take a walk of all files, so call `total` only for a visible bar.
    fn bytes_bar(&self, activity: &str, total: &dyn Fn() -> u64) -> ProgressBar;
    fn files_bar(&self, activity: &str, total: Option<u64>) -> ProgressBar;
    fn warn(&self, text: &str);
}

/// The result of a command that has run to its end.
pub struct Summary<T> {
    /// The same words as in the audit log.
    pub message: String,
    pub is_success: bool,
    pub details: T,
}

/// Such as "2 files (1.91 MiB)".
pub fn files_and_size(files: u64, bytes: u64) -> String {
    format!("{} ({})", counted(files, "file"), HumanBytes(bytes))
}
