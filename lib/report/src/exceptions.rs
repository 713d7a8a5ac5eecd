//! What an auditor has to look into.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use crate::line::Line;

/// Beyond this many of one kind, exceptions are only counted.
const MOST_LISTED: u64 = 100_000;

/// The gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Override,
    NoReceipt,
    NotInLog,
    BrokenChain,
    RecordGap,
    NotAttested,
    PartChanged,
    OpenStore,
    ObserveMode,
    RepairOverdue,
}

#[derive(Serialize)]
pub struct Exception {
    pub kind: Kind,
    pub time: Option<Timestamp>,
    pub job: Option<u32>,
    pub user: String,
    pub host: String,
    pub text: String,
}

impl Exception {
    pub fn new(kind: Kind, time: Option<Timestamp>, host: &str, text: String) -> Self {
        Self { kind, time, job: None, user: String::new(), host: host.to_owned(), text }
    }

    /// With the time, the job and the user of a record.
    pub fn of_line(kind: Kind, host: &str, line: &Line, text: String) -> Self {
        Self::new(kind, Some(line.time), host, text).of(line.job, line.user())
    }

    pub fn of(self, job: Option<u32>, user: &str) -> Self {
        Self { job, user: user.to_owned(), ..self }
    }
}

#[derive(Default, Serialize)]
pub struct Exceptions {
    #[serde(rename = "exception_counts")]
    pub counts: BTreeMap<Kind, u64>,
    #[serde(rename = "exceptions")]
    pub listed: Vec<Exception>,
}

impl Exceptions {
    pub(crate) fn add(&mut self, exception: Exception) {
        let count = self.counts.entry(exception.kind).or_default();
        *count += 1;
        self.listed.extend((*count <= MOST_LISTED).then_some(exception));
    }

    pub(crate) fn of(&self, kind: Kind) -> u64 {
        self.counts.get(&kind).copied().unwrap_or(0)
    }

    pub fn total(&self) -> u64 {
        self.counts.values().sum()
    }
}
