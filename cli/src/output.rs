//! Prints a command's results on stdout, as text or as JSON.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;
use serde_json::{Value, json};

pub struct Output {
    pub to: io::BufWriter<io::StdoutLock<'static>>,
    pub json: bool,
}

impl Output {
    pub fn line(&mut self, text: impl Display) -> io::Result<()> {
        writeln!(self.to, "{text}")
    }

    pub fn lines(&mut self, lines: impl IntoIterator<Item: Display>) -> io::Result<()> {
        lines.into_iter().try_for_each(|line| self.line(line))
    }

    /// Prints at once, for a command that can run for minutes. With `--json` it prints nothing.
    pub fn say(&mut self, text: impl Display) -> io::Result<()> {
        if !self.json {
            self.line(format_args!("sguard: {text}"))?;
        }
        self.to.flush()
    }

    pub fn document(&mut self, value: &impl Serialize) -> io::Result<()> {
        self.line(serde_json::to_string_pretty(value)?)
    }

    /// Prints `document` with `--json`, and otherwise `lines`.
    pub fn print(
        &mut self,
        document: &impl Serialize,
        lines: impl IntoIterator<Item: Display>,
    ) -> io::Result<()> {
        if self.json { self.document(document) } else { self.lines(lines) }
    }
}

/// One JSON object with the fields of both. For a name that both have, `second` wins.
pub fn merged(first: impl Serialize, second: impl Serialize) -> Value {
    let mut all = json!(first);
    if let (Value::Object(all), Value::Object(more)) = (&mut all, json!(second)) {
        all.extend(more);
    }
    all
}
