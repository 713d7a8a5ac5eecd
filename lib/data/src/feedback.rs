//! How the commands report their progress and their results.

use std::io::{self, IsTerminal};
use std::sync::LazyLock;

use indicatif::{HumanBytes, MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use sguard_types::text::counted;

/// The bars on stderr, which have to make way for each line that is printed.
pub static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Finding the total can take a walk of all files, so `total` is called only for a visible bar.
pub fn bytes_bar(activity: &str, total: impl FnOnce() -> u64) -> ProgressBar {
    let template = "{wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left";
    bar(activity, template, || Some(total()))
}

/// Hidden unless stderr is a terminal.
pub fn bar(activity: &str, template: &str, total: impl FnOnce() -> Option<u64>) -> ProgressBar {
    match ProgressStyle::with_template(&format!("sguard: {activity} {template}")) {
        Ok(style) if io::stderr().is_terminal() => {
            let bar = total().map_or_else(ProgressBar::no_length, ProgressBar::new);
            BARS.add(bar.with_style(style).with_finish(ProgressFinish::AndClear))
        }
        _ => ProgressBar::hidden(),
    }
}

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
