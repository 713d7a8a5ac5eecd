//! Progress bars, and results that are printed as they come.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use sguard_data::Name;
use sguard_data::scan::{Finding, Scanned};

use crate::Output;

/// Only on a terminal, as the total can take a walk to find.
pub fn bytes_bar(work: &'static str, total: impl FnOnce() -> u64) -> ProgressBar {
    bar(work, "{wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left", || Some(total()))
}

pub fn files_bar(work: &'static str, total: Option<u64>) -> ProgressBar {
    let form = if total.is_some() {
        "{wide_bar} {human_pos} of {human_len} files, {eta} left"
    } else {
        "{spinner} {human_pos} files"
    };
    bar(work, form, || total)
}

fn bar(work: &str, form: &str, total: impl FnOnce() -> Option<u64>) -> ProgressBar {
    match ProgressStyle::with_template(&format!("sguard: {work} {form}")) {
        Ok(style) if io::stderr().is_terminal() => total()
            .map_or_else(ProgressBar::no_length, ProgressBar::new)
            .with_style(style)
            .with_finish(ProgressFinish::AndClear),
        _ => ProgressBar::hidden(),
    }
}

pub fn files_and_size(files: u64, bytes: u64) -> String {
    format!("{files} file(s) of {}", HumanBytes(bytes))
}

/// One line for each thing that a scan has to say about a file.
pub fn scan_lines(path: &Name, scanned: &Scanned) -> String {
    let found = scanned.findings.iter().map(|Finding { kind, count, lines, in_name }| {
        let numbers = Vec::from_iter(lines.iter().map(u64::to_string)).join(", ");
        let places =
            [(*in_name, "in its name".to_owned()), (!lines.is_empty(), format!("line {numbers}"))];
        let places =
            Vec::from_iter(places.into_iter().filter_map(|(holds, text)| holds.then_some(text)));
        let places =
            if places.is_empty() { String::new() } else { format!(" ({})", places.join("; ")) };
        format!("{count} {kind}{places}")
    });
    let rest = [
        scanned.not_understood.map(|what| format!("not understood: {what}")),
        scanned.unread.as_ref().map(|cause| format!("not read: {cause}")),
    ];
    Vec::from_iter(found.chain(rest.into_iter().flatten()).map(|text| format!("{path}: {text}")))
        .join("\n")
}

/// With `--json` it is one document, whose `files` are never all in memory.
pub struct Rows<'o> {
    out: &'o mut Output,
    is_begun: bool,
}

impl<'o> Rows<'o> {
    pub fn new(out: &'o mut Output) -> Self {
        Self { out, is_begun: false }
    }

    pub fn add(
        &mut self,
        progress: &ProgressBar,
        text: impl Display,
        json: &impl Serialize,
    ) -> io::Result<()> {
        let before = if std::mem::replace(&mut self.is_begun, true) { "," } else { "{\"files\":[" };
        let write = |out: &mut Output| match out.json {
            true => out.line(format_args!("{before}{}", serde_json::to_string(json)?)),
            false => out.line(&text),
        };
        if progress.is_hidden() || !io::stdout().is_terminal() {
            return write(self.out);
        }
        progress.suspend(|| {
            write(self.out)?;
            self.out.to.flush()
        })
    }

    pub fn finish(self, text: impl Display, summary: &impl Serialize) -> io::Result<()> {
        let before = if self.is_begun { "" } else { "{\"files\":[" };
        match self.out.json {
            true => self
                .out
                .line(format_args!("{before}],\"summary\":{}}}", serde_json::to_string(summary)?)),
            false => self.out.line(text),
        }
    }
}
