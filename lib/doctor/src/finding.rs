//! What a check reports.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    Warning,
    Error,
}

#[derive(Serialize, Deserialize)]
pub struct Finding {
    #[serde(skip_deserializing)]
    pub check: &'static str,
    pub level: Level,
    pub message: String,
    /// Every warning and error has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
}

/// Collects the findings of one check. A message says what is wrong, and a remedy what to do.
pub struct Findings {
    check: &'static str,
    pub all: Vec<Finding>,
}

impl Findings {
    pub fn for_check(check: &'static str) -> Self {
        Self { check, all: Vec::new() }
    }

    pub fn ok(&mut self, message: impl Display) {
        self.add(Level::Ok, message, None);
    }

    pub fn warning(&mut self, message: impl Display, remedy: impl Display) {
        self.add(Level::Warning, message, Some(remedy.to_string()));
    }

    pub fn error(&mut self, message: impl Display, remedy: impl Display) {
        self.add(Level::Error, message, Some(remedy.to_string()));
    }

    /// Reports the error of `result`, or gives its value.
    pub fn require<T>(&mut self, result: Result<T, impl Display>, remedy: &str) -> Option<T> {
        result.map_err(|cause| self.error(cause, remedy)).ok()
    }

    pub fn not_checked(&mut self, cause: impl Display, remedy: impl Display) {
        self.warning(format!("not checked: {cause:#}"), remedy);
    }

    pub fn no_policy(&mut self) {
        self.not_checked("the policy cannot be loaded", "fix the policy first");
    }

    fn add(&mut self, level: Level, message: impl Display, remedy: Option<String>) {
        let message = format!("{message:#}");
        self.all.push(Finding { check: self.check, level, message, remedy });
    }
}
