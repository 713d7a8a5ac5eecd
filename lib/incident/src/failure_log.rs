//! Logs a repeated step's failure once, and not at every attempt.

use std::fmt::Display;

/// Logs when a step starts to fail, when its error changes, and when the step recovers.
#[derive(Debug)]
pub struct FailureLog {
    step: &'static str,
    failure: Option<String>,
}

impl FailureLog {
    /// `step` is the subject of the log lines, such as "writing the snapshot".
    pub fn new(step: &'static str) -> Self {
        Self { step, failure: None }
    }

    pub fn is_failing(&self) -> bool {
        self.failure.is_some()
    }

    /// Takes the result of one attempt, and returns its value if the attempt succeeded.
    pub fn check<T>(&mut self, result: Result<T, impl Display>) -> Option<T> {
        let failure = result.as_ref().err().map(ToString::to_string);
        match &failure {
            _ if failure == self.failure => {}
            Some(cause) => tracing::error!("{} fails: {cause}", self.step),
            None => tracing::info!("{} works again", self.step),
        }
        self.failure = failure;
        result.ok()
    }
}
