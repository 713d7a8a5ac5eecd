//! Faults in a policy file, each with its line.

use std::cell::RefCell;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sguard_types::text::printable;

use super::{Place, Source};

/// More than anyone fixes at once. The limit also bounds the work on a file that is not a policy.
const MOST_PROBLEMS: usize = 50;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    /// The main file, or one that it includes.
    #[serde(serialize_with = "sguard_types::text::lossy_path")]
    pub file: PathBuf,
    /// `None` for a fault of the file as a whole.
    pub line: Option<usize>,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PolicyError {
    pub file: PathBuf,
    pub problems: Vec<Problem>,
}

impl PolicyError {
    pub fn of_whole_file(file: &Path, message: String) -> Self {
        let problems = vec![Problem { file: file.into(), line: None, message }];
        Self { file: file.into(), problems }
    }

    /// One `FILE:LINE: message` for each problem.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.problems.iter().map(|Problem { file, line, message }| match line {
            Some(line) => format!("{}:{line}: {message}", file.display()),
            None => format!("{}: {message}", file.display()),
        })
    }
}

impl fmt::Display for PolicyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.lines().collect::<Vec<_>>().join("; "))
    }
}

impl std::error::Error for PolicyError {}

/// The index of a file, and a byte offset in that file.
pub(super) type Position = (usize, usize);

pub(super) struct Problems<'s> {
    sources: &'s [&'s Source],
    found: RefCell<Vec<(Position, String)>>,
}

impl<'s> Problems<'s> {
    pub fn new(sources: &'s [&'s Source]) -> Self {
        Self { sources, found: RefCell::default() }
    }

    pub fn place(&self, (file, offset): Position) -> Place {
        self.sources[file].place(offset)
    }

    pub fn add(&self, at: Position, message: String) {
        if !self.is_full() {
            self.found.borrow_mut().push((at, message));
        }
    }

    pub fn add_syntax_error(&self, file: usize, error: &toml::de::Error) {
        let at = (file, error.span().map_or(0, |span| span.start));
        let line = self.sources[file].text.lines().nth(self.place(at).line - 1).unwrap_or_default();
        let curly = "; it has curly quotes, where TOML needs straight ones";
        let hint = if line.contains(['“', '”', '‘', '’']) { curly } else { "" };
        let (cause, line) = (error.message(), printable(line.trim(), 80));
        self.add(at, format!("{cause}, in `{line}`{hint}"));
    }

    pub fn is_full(&self) -> bool {
        self.found.borrow().len() >= MOST_PROBLEMS
    }

    /// Fails if any problem has been found.
    pub fn check(&self) -> Result<(), PolicyError> {
        let mut found = self.found.take();
        if found.is_empty() {
            return Ok(());
        }
        found.sort();
        let problems = found.into_iter().map(|(at, message)| {
            let Place { file, line } = self.place(at);
            Problem { file, line: Some(line), message }
        });
        Err(PolicyError { file: self.sources[0].file.clone(), problems: problems.collect() })
    }
}
