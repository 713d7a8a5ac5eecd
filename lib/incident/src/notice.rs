//! One step of an incident, as it goes to the log and the audit log.

use std::io;

use sguard_audit::event::{NodeEvent, NodeStep};
use sguard_audit::{Event, Outcome, Record, Spool};
use sguard_types::text::printable;

/// The variant of [`Event`] that a notice is recorded as, such as `Event::Drain`.
pub type Kind = fn(NodeEvent) -> Event;

#[derive(Clone, Debug)]
pub struct Notice {
    kind: Kind,
    pub details: NodeEvent,
    pub outcome: Outcome,
    pub message: String,
    job: Option<u32>,
}

impl Notice {
    /// `node` is empty for a notice about the whole cluster.
    pub fn new(kind: Kind, step: NodeStep, node: &str, message: String) -> Self {
        let details = NodeEvent::new(step, node);
        Self { kind, details, outcome: Outcome::Success, message, job: None }
    }

    pub fn failed(self) -> Self {
        Self { outcome: Outcome::Failure, ..self }
    }

    pub fn for_job(self, job: u32) -> Self {
        Self { job: Some(job), ..self }
    }

    pub fn record(&self) -> io::Result<()> {
        Spool::of_root().append_and_sync(&self.to_record()?)
    }

    /// For a step that must not be taken unless its record is on disk.
    pub fn record_durably(&self) -> io::Result<()> {
        Spool::of_root().append_durably(&self.to_record()?)
    }

    fn to_record(&self) -> io::Result<Record> {
        let mut record = Record::new(self.event(), self.outcome, printable(&self.message, 2000))?;
        record.job = self.job;
        Ok(record)
    }

    pub(crate) fn event(&self) -> Event {
        (self.kind)(self.details.clone())
    }

    pub(crate) fn node(&self) -> &str {
        self.details.node.as_deref().unwrap_or_default()
    }

    pub(crate) fn log_and_record(&self) {
        tracing::warn!("{}", self.message);
        self.record()
            .unwrap_or_else(|error| tracing::error!("cannot write the audit record: {error}"));
    }
}
