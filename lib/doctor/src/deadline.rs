//! Runs each step that can hang in a process of its own, so that the doctor always ends.

use std::io;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sguard_sys::forked::Forked;

pub const NO_ANSWER_REMEDY: &str = "repair or restart what does not answer, and run this again";

/// What a step waits for, and for how long.
#[derive(Clone, Copy)]
pub struct Limit {
    waits_for: &'static str,
    seconds: u64,
}

impl Limit {
    /// The audit log is written twice, before and after the checks.
    const AUDIT_LOG: Self = Self { waits_for: "the disk of the audit log", seconds: 5 };

    /// A little longer than Slurm's commands wait by default, as their own error says more.
    pub const fn usual(waits_for: &'static str) -> Self {
        Self { waits_for, seconds: 12 }
    }

    /// For a step whose work grows with the cluster.
    pub const fn long(waits_for: &'static str) -> Self {
        Self { waits_for, seconds: 25 }
    }

    pub fn start<T: Serialize>(self, step: impl FnOnce() -> T) -> Running {
        let task = || serde_json::to_vec(&step()).unwrap_or_default();
        Running { limit: self, child: Forked::start(Duration::from_secs(self.seconds), task) }
    }

    pub fn run<T: Serialize + DeserializeOwned>(self, step: impl FnOnce() -> T) -> io::Result<T> {
        self.start(step).result()
    }
}

pub struct Running {
    limit: Limit,
    child: io::Result<Forked>,
}

impl Running {
    /// Returns when the step ends, or after `most`.
    pub fn wait(&self, most: Duration) {
        if let Ok(child) = &self.child {
            child.ends_within(most);
        }
    }

    pub fn result<T: DeserializeOwned>(self) -> io::Result<T> {
        let Limit { waits_for, seconds } = self.limit;
        let late = || io::Error::other(format!("no answer within {seconds} s from {waits_for}"));
        let output = self.child?.output()?.ok_or_else(late)?;
        serde_json::from_slice(&output).map_err(|_| io::Error::other("it ended without a result"))
    }
}

/// Calls `write`, which writes to the audit log, and gives up if that disk hangs.
pub fn record_in_time(write: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    Limit::AUDIT_LOG.run(|| write().map_err(|error| error.to_string()))?.map_err(io::Error::other)
}
