//! Drains a node in Slurm, and records the drain.

use std::io;

use sguard_audit::event::{NodeEvent, NodeStep};
use sguard_audit::{Event, Outcome, Record, Spool};
use sguard_slurm::{Drained, Node};
use sguard_types::JobId;
use sguard_types::text::printable;

/// Why a node must be drained.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    /// A short, stable name such as `GPU0 hot`. `sinfo -R` shows only its first 12 characters.
    pub fault: String,
    /// Appended to `fault` in the drain reason, so it begins with its own separator.
    pub detail: String,
    pub job: Option<JobId>,
}

impl Cause {
    /// Drains `node`. Writes no second record if the node's reason already names this fault.
    pub fn drain(&self, node: &Node) -> Attempt {
        let drained = node.drain(&self.fault, &self.detail).map_err(|error| error.to_string());
        let recorded = (drained != Ok(Drained::Already)).then(|| self.record(node, &drained));
        Attempt { drained, recorded }
    }

    fn record(&self, node: &Node, drained: &Result<Drained, String>) -> io::Result<String> {
        let cause = printable(&format!("{}{}", self.fault, self.detail), 2000);
        let message = match drained {
            Ok(Drained::ByOthers) => format!("{node} was drained already: {cause}"),
            Ok(_) => format!("{node} drained: {cause}"),
            Err(error) => format!("{node} could not be drained ({error}): {cause}"),
        };
        let event = Event::Drain(NodeEvent::new(NodeStep::Drain, node.name()));
        let mut record = Record::new(event, Outcome::of(drained.is_ok()), message)?;
        record.job = self.job.map(JobId::get);
        Spool::of_root().append_and_sync(&record)?;
        Ok(record.message)
    }
}

pub struct Attempt {
    pub drained: Result<Drained, String>,
    /// The audit record's message, if there was something new to record.
    pub recorded: Option<io::Result<String>>,
}
