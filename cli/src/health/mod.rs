//! `sguard health`.

pub mod check;
pub mod release;
pub mod replay;

use jiff::Timestamp;
use serde::Serialize;
use sguard_health::{Fault, Grade, NodeHealth};

/// A fault, as the commands show it.
#[derive(Serialize)]
pub struct Row {
    fault: String,
    signal: &'static str,
    grade: &'static str,
    /// It has lasted long enough to count.
    confirmed: bool,
    since: Timestamp,
    pub message: String,
    #[serde(skip)]
    pub is_serious: bool,
}

impl Row {
    /// The worst first.
    pub fn all(ledger: &NodeHealth) -> Vec<Self> {
        let mut faults = Vec::from_iter(ledger.faults().chain(ledger.suspects()));
        faults.sort_by_key(|it| std::cmp::Reverse((it.is_raised, it.finding.grade())));
        faults.into_iter().map(Self::of).collect()
    }

    fn of(fault: &Fault) -> Self {
        let grade = fault.finding.grade();
        Self {
            fault: fault.finding.name.clone(),
            signal: fault.finding.signal.name(),
            grade: grade.name(),
            confirmed: fault.is_raised,
            since: Timestamp::from_second(fault.since).unwrap_or_default(),
            message: fault.entry(),
            is_serious: fault.is_raised && grade != Grade::Warning,
        }
    }
}

impl std::fmt::Display for Row {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let grade = if self.confirmed { self.grade } else { "suspect" };
        write!(f, "  {grade:<8}since {}  {}", self.since, self.message)
    }
}
