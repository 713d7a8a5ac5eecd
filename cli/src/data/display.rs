//! Results that are printed as they come.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use serde::Serialize;
use serde_json::json;
use sguard_data::FilePath;
use sguard_data::feedback::BARS;
use sguard_data::scan::{Finding, Scanned};

use crate::output::{Output, merged};

/// One line for each thing that a scan has to say about a file.
pub fn scan_lines(path: &FilePath, scanned: &Scanned) -> Vec<String> {
    let found = scanned.findings.iter().map(|Finding { kind, count, lines, in_name }| {
        let numbers = Vec::from_iter(lines.iter().map(u64::to_string)).join(", ");
        match (in_name, lines.is_empty()) {
            (false, true) => format!("{count} {kind}"),
            (false, false) => format!("{count} {kind} (line {numbers})"),
            (true, true) => format!("{count} {kind} (in its name)"),
            (true, false) => format!("{count} {kind} (in its name; line {numbers})"),
        }
    });
    let not_understood = scanned.not_understood.map(|what| format!("not understood: {what}"));
    let unread = scanned.unread.as_ref().map(|cause| format!("not read: {cause}"));
    found.chain(not_understood).chain(unread).map(|text| format!("{path}: {text}")).collect()
}

/// Prints a row for each file, and then a summary. With `--json` that is one document,
/// `{"files": [...], "summary": {...}}`, whose rows are never all in memory.
pub struct Rows<'o> {
    out: &'o mut Output,
    has_rows: bool,
    shares_terminal_with_bars: bool,
}

impl<'o> Rows<'o> {
    pub fn new(out: &'o mut Output) -> Self {
        let shares_terminal_with_bars = io::stdout().is_terminal() && io::stderr().is_terminal();
        Self { out, has_rows: false, shares_terminal_with_bars }
    }

    /// The JSON row has `path` and the fields of `details`.
    pub fn add(
        &mut self,
        path: &FilePath,
        details: impl Serialize,
        text: impl Display,
    ) -> io::Result<()> {
        let before = if std::mem::replace(&mut self.has_rows, true) { "," } else { "{\"files\":[" };
        let write = |out: &mut Output| match out.json {
            true => out.line(format_args!("{before}{}", merged(json!({ "path": path }), details))),
            false => out.line(text),
        };
        match self.shares_terminal_with_bars {
            true => BARS.suspend(|| write(self.out).and_then(|()| self.out.to.flush())),
            false => write(self.out),
        }
    }

    pub fn add_scanned(&mut self, path: &FilePath, scanned: &Scanned) -> io::Result<()> {
        self.add(path, scanned, scan_lines(path, scanned).join("\n"))
    }

    pub fn finish(self, summary: impl Serialize, text: impl Display) -> io::Result<()> {
        let before = if self.has_rows { "" } else { "{\"files\":[" };
        match self.out.json {
            true => self.out.line(format_args!("{before}],\"summary\":{}}}", json!(summary))),
            false => self.out.line(format_args!("sguard: {text}")),
        }
    }
}
