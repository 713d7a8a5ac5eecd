//! Faults in a policy file, each with its line.

use std::cell::RefCell;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::PolicyText;
use crate::text::printable;

/// More than anyone mends in one go. It also bounds the work on a file that is no policy at all.
const MOST_PROBLEMS: usize = 50;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problem {
    /// `None` for a fault of the file as a whole.
    pub line: Option<usize>,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct PolicyError {
    pub file: PathBuf,
    pub problems: Vec<Problem>,
}

impl PolicyError {
    pub fn of_whole_file(file: &Path, message: String) -> Self {
        Self { file: file.into(), problems: vec![Problem { line: None, message }] }
    }

    /// One `FILE:LINE: message` for each problem.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.problems.iter().map(|Problem { line, message }| match line {
            Some(line) => format!("{}:{line}: {message}", self.file.display()),
            None => format!("{}: {message}", self.file.display()),
        })
    }
}

impl fmt::Display for PolicyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.lines().collect::<Vec<_>>().join("; "))
    }
}

impl std::error::Error for PolicyError {}

/// Messages by byte offset.
#[derive(Default)]
pub(super) struct Problems(RefCell<Vec<(usize, String)>>);

impl Problems {
    pub fn add(&self, offset: usize, message: String) {
        if !self.is_full() {
            self.0.borrow_mut().push((offset, message));
        }
    }

    pub fn add_syntax_error(&self, text: &str, error: &toml::de::Error) {
        let offset = error.span().map_or(0, |span| span.start);
        let line = text.lines().nth(line_of(text, offset) - 1).unwrap_or_default();
        let hint = match line.contains(['“', '”', '‘', '’']) {
            true => "; it has curly quotes, where TOML needs straight ones",
            false => "",
        };
        let (cause, line) = (error.message(), printable(line.trim(), 80));
        self.add(offset, format!("{cause}, in `{line}`{hint}"));
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.0.borrow().len() >= MOST_PROBLEMS
    }

    pub fn into_error(self, source: &PolicyText) -> PolicyError {
        let mut found = self.0.into_inner();
        found.sort();
        let problems = found.into_iter().map(|(offset, message)| Problem {
            line: Some(line_of(&source.text, offset)),
            message,
        });
        PolicyError { file: source.file.clone(), problems: problems.collect() }
    }
}

fn line_of(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}
