//! Takes a node out of service, and records that it did.

use std::io;

use serde_json::json;
use sguard_audit::{Action, Outcome, Record, Spool};
use sguard_slurm::{Drained, Node};
use sguard_types::JobId;
use sguard_types::text::printable;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    /// Short and the same each time, such as `GPU0 hot`: `sinfo -R` shows 12 characters of it.
    pub fault: String,
    /// Follows `fault` directly.
    pub detail: String,
    pub job: Option<JobId>,
}

impl Cause {
    /// Drains `node`. That is not recorded again if its reason names the fault already.
    pub fn drain(&self, node: &Node) -> Attempt {
        let drained = node.drain(&self.fault, &self.detail).map_err(|error| error.to_string());
        let recorded = (drained != Ok(Drained::Already)).then(|| self.record(node, &drained));
        Attempt { drained, recorded }
    }

    fn record(&self, node: &Node, drained: &Result<Drained, String>) -> io::Result<String> {
        let cause = printable(&format!("{}{}", self.fault, self.detail), 2000);
        let (outcome, message) = match drained {
            Ok(Drained::ByOthers) => {
                (Outcome::Success, format!("{node} was drained already: {cause}"))
            }
            Ok(_) => (Outcome::Success, format!("{node} drained: {cause}")),
            Err(error) => {
                (Outcome::Failure, format!("{node} could not be drained ({error}): {cause}"))
            }
        };
        let mut record = Record::new(Action::Drain, outcome, message)?;
        record.job = self.job.map(JobId::get);
        record.details = Some(json!({ "event": "drain", "node": node.name() }));
        Spool::of_root().append_durably(&record)?;
        Ok(record.message)
    }
}

#[derive(Debug)]
pub struct Attempt {
    pub drained: Result<Drained, String>,
    /// The audit record's message, if there was something new to record.
    pub recorded: Option<io::Result<String>>,
}
