//! The details of events about a node: its health, its attestation and its parts.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use sguard_types::{Requirement, Requirements};
use strum::IntoStaticStr;

use super::present;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeEvent {
    pub event: NodeStep,
    /// `None` for an event of the fleet breaker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The health signal that showed the fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<String>,
    /// When the fault first showed, in seconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<i64>,
    /// From the first reading that showed the fault until this event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub milliseconds: Option<u64>,
    /// The user id of the admin whose command caused the event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admin: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub reason: Option<Option<String>>,
    /// What a quarantined node has saved. Null if that failed.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub evidence: Option<Option<Evidence>>,
    /// The attestation key of a TPM that is enrolled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pcrs: Option<BTreeMap<u8, String>>,
}

impl NodeEvent {
    /// `node` is empty for an event about the whole cluster.
    pub fn new(event: NodeStep, node: &str) -> Self {
        Self {
            event,
            node: (!node.is_empty()).then(|| node.into()),
            signal: None,
            since: None,
            milliseconds: None,
            admin: None,
            reason: None,
            evidence: None,
            key: None,
            pcrs: None,
        }
    }
}

/// The site's hook gets the name as `SGUARD_EVENT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum NodeStep {
    // Of `Event::Drain`.
    Drain,
    DrainFailed,
    // Of `Event::Resume`.
    Return,
    InService,
    BreakerLift,
    // Of `Event::Health`, which also has `Release`, for the node's GPUs.
    Warning,
    Observed,
    Blocked,
    Cleared,
    BreakerOpen,
    BreakerClosed,
    Reopen,
    // Of `Event::Incident`.
    Requeue,
    Spare,
    SpareParked,
    SpareFreed,
    Hook,
    // Of `Event::Quarantine`.
    Quarantine,
    Suspend,
    Secured,
    Lifted,
    Release,
    // Of `Event::Attest`.
    Enroll,
    Pass,
    Fail,
    Expire,
}

/// Where a quarantined node has saved its evidence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    pub dir: PathBuf,
    /// Of the file `SHA256SUMS`, which lists the checksum of every other file.
    pub sha256: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Posture {
    pub node: String,
    pub meets: Requirements,
    /// With the cause of each.
    pub lacks: BTreeMap<Requirement, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    pub node: String,
    #[serde(flatten)]
    pub step: InventoryStep,
}

/// `changes` are all differences from the baseline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "lowercase")]
pub enum InventoryStep {
    Baseline { parts: BTreeMap<String, String>, reason: Option<String> },
    Change { changes: Vec<PartChange> },
    Restored { changes: Vec<PartChange> },
}

impl Inventory {
    pub fn changes(&self) -> &[PartChange] {
        match &self.step {
            InventoryStep::Baseline { .. } => &[],
            InventoryStep::Change { changes } | InventoryStep::Restored { changes } => changes,
        }
    }
}

/// A part of a node that differs from the baseline. `None` stands for an absent part.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartChange {
    pub part: String,
    pub was: Option<String>,
    pub is: Option<String>,
}

impl fmt::Display for PartChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [was, is] = [&self.was, &self.is].map(|it| it.as_deref().unwrap_or("absent"));
        write!(f, "{} was {was}, and is {is}", self.part)
    }
}
