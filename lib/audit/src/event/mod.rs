//! Everything that the audit log can record.
//!
//! To add an event, give [`Event`] a variant, and have its writer pass that to `Record::new`. The
//! variant's name in lower case is the record's `event.action`, and its content is `sguard.details`.
//! Released records must stay readable, so a field that is added later needs a default.

mod admin;
mod data;
mod job;
mod node;
mod receipt;

use serde::de::value::{MapAccessDeserializer, MapDeserializer};
use serde::de::{IgnoredAny, IntoDeserializer};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Error as JsonError, Value};
use sguard_state::grant::Grant;
use strum::{EnumDiscriminants, IntoStaticStr, VariantArray};

pub use self::admin::*;
pub use self::data::*;
pub use self::job::*;
pub use self::node::*;
pub use self::receipt::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, EnumDiscriminants)]
#[serde(rename_all = "lowercase")]
#[strum_discriminants(
    name(Action),
    doc = "The kind of an [`Event`], without its details.",
    derive(Serialize, Deserialize, IntoStaticStr, VariantArray),
    serde(rename_all = "lowercase"),
    strum(serialize_all = "lowercase")
)]
pub enum Event {
    /// The verdict on a new job.
    Submit(Option<SentText>),
    /// The verdict on a change of a job.
    Modify(Option<SentText>),
    /// A node started a job, or refused it.
    Start(Start),
    /// The controller stopped a job that was about to start.
    #[serde(deserialize_with = "no_details")]
    Hold,
    /// A job left a node with nothing to wipe.
    End(Option<Receipt>),
    /// A job left a node, and its scratch or its GPUs were wiped.
    Wipe(Receipt),
    /// The firewall refused packets of a job.
    Deny(Deny),
    Drain(NodeEvent),
    /// A node returned to service.
    Resume(NodeEvent),
    /// A fault that drained nothing, or a change of the fleet breaker.
    Health(NodeEvent),
    /// What followed a drain: a requeue, a spare, the site's hook.
    Incident(NodeEvent),
    Quarantine(NodeEvent),
    /// A daemon read the policy. `None` if it has no valid one.
    Policy(Option<PolicyModes>),
    /// More of a job's stores than its `Start` has room for.
    Stores(Stores),
    /// Files in a store that a job opened. `None` for a gap in these records.
    Files(Option<Files>),
    /// An admin ran `sguard`.
    Command(Command),
    Doctor(Doctor),
    /// An admin set a protection aside.
    Override(Override),
    /// A step in the life of a grant, or of an override once it is given.
    Grant(GrantEvent),
    /// Files came into a store.
    Ingest(Ingest),
    /// A store was checked against its manifests.
    Verify(Verify),
    /// Files were searched for identifiers.
    Scan(Scan),
    /// A step in the release of files from a store.
    Export(Export),
    /// A step in the deletion of files that are past their retention.
    Expire(Expire),
    /// A node meets other requirements than before.
    Posture(Posture),
    /// The verdict on a node's attestation has changed, or its TPM was enrolled.
    Attest(NodeEvent),
    /// A node's parts were recorded, or differ from the record.
    Inventory(Inventory),
    /// A step asked for a container.
    Image(Image),
    /// The bytes that left a job by srun, sattach, X11 or ssh.
    Console(Console),
    /// A step in the upkeep of a chain. `None` if an idle host only shows that it is alive.
    Checkpoint(Option<Checkpoint>),
    /// The spool held something that is no record, as a write to a full disk leaves.
    #[serde(deserialize_with = "no_details")]
    Damaged,
    /// Records that no spool could take, or that a reboot took from memory.
    Lost(Lost),
    /// An action or details that this release does not know. Never take that for harmless.
    #[strum_discriminants(serde(other))]
    Other,
}

impl Action {
    /// All that this release writes.
    pub fn known() -> impl Iterator<Item = Self> {
        Self::VARIANTS.iter().copied().filter(|&action| action != Self::Other)
    }

    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl Event {
    /// Decodes a record's `sguard.details`, which is null if absent. Unknown fields are passed over.
    pub fn decode<'d>(action: Action, details: impl IntoDeserializer<'d, JsonError>) -> Self {
        let variant = MapDeserializer::new([(action.name(), details)].into_iter());
        let decoded = Self::deserialize(MapAccessDeserializer::new(variant));
        let is_known = |event: &Self| event.receipt().is_none_or(Receipt::has_each_result);
        decoded.ok().filter(is_known).unwrap_or(Self::Other)
    }

    /// The record's `sguard.details`, if it has any.
    pub(crate) fn details(&self) -> Result<Option<Value>, JsonError> {
        // Nearly every submission has no details, and slurmctld should not pay for encoding that.
        if matches!(self, Self::Submit(None)) {
            return Ok(None);
        }
        let mut variant = serde_json::to_value(self)?;
        Ok(variant.get_mut(Action::from(self).name()).map(Value::take).filter(|it| !it.is_null()))
    }

    /// The node that the event is about, which need not be the host that has recorded it.
    pub fn node(&self) -> Option<&str> {
        match self {
            Self::Drain(it) | Self::Resume(it) | Self::Health(it) => it.node.as_deref(),
            Self::Incident(it) | Self::Quarantine(it) | Self::Attest(it) => it.node.as_deref(),
            Self::Start(Start { node, .. })
            | Self::Posture(Posture { node, .. })
            | Self::Inventory(Inventory { node, .. })
            | Self::Checkpoint(Some(Checkpoint::FilesDeleted { node, .. })) => Some(node),
            // No wildcard, so that a new event has to say whether it names a node.
            Self::Submit(_) | Self::Modify(_) | Self::Hold | Self::End(_) | Self::Wipe(_) => None,
            Self::Deny(_) | Self::Stores(_) | Self::Files(_) | Self::Image(_) => None,
            Self::Console(_) | Self::Policy(_) | Self::Command(_) | Self::Doctor(_) => None,
            Self::Override(_) | Self::Grant(_) | Self::Ingest(_) | Self::Verify(_) => None,
            Self::Scan(_) | Self::Export(_) | Self::Expire(_) | Self::Damaged | Self::Other => None,
            Self::Checkpoint(None | Some(Checkpoint::FileBegins { .. })) | Self::Lost(_) => None,
        }
    }

    pub fn receipt(&self) -> Option<&Receipt> {
        match self {
            Self::Wipe(receipt) | Self::End(Some(receipt)) => Some(receipt),
            _ => None,
        }
    }

    pub fn sent_text(&self) -> Option<&SentText> {
        match self {
            Self::Submit(text) | Self::Modify(text) => text.as_ref(),
            _ => None,
        }
    }

    /// The grant or the override, as it was at this event.
    pub fn grant_terms(&self) -> Option<&Grant> {
        match self {
            Self::Grant(it) => it.terms.as_ref(),
            Self::Override(Override::Give { terms, .. }) => Some(terms),
            _ => None,
        }
    }
}

/// For an event that has no details. A later release may give it some.
fn no_details<'de, D: Deserializer<'de>>(details: D) -> Result<(), D::Error> {
    IgnoredAny::deserialize(details).map(drop)
}

/// For an `Option<Option<T>>`, which tells a key that is absent from one that is null.
fn present<'d, D: Deserializer<'d>, T: Deserialize<'d>>(value: D) -> Result<Option<T>, D::Error> {
    T::deserialize(value).map(Some)
}
