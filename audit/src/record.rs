//! One thing that happened. Field names follow the Elastic Common Schema where it has one.

use std::io;

use jiff::Timestamp;
use ring::rand::SystemRandom;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Submit,
    Modify,
    Start,
    /// The controller stopped a job that was about to start.
    Hold,
    /// A job left a node with nothing to wipe.
    End,
    /// A job left a node, and this is the receipt of its wipe.
    Wipe,
    /// The firewall refused packets of a job, or had to be put back.
    Deny,
    Drain,
    /// A node returned to service.
    Resume,
    /// A fault that drained nothing, or the fleet breaker.
    Health,
    /// What followed a drain: a requeue, a spare, the site's hook.
    Incident,
    Quarantine,
    Policy,
    /// The spool held something that is no record, as a write to a full disk leaves.
    Damaged,
    /// Written by a later release.
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Success,
    Failure,
}

/// It has no field for a job's name, comment or arguments: they can hold the data being guarded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Record {
    #[serde(rename = "sguard.version")]
    pub version: u32,
    #[serde(rename = "@timestamp")]
    pub time: Timestamp,
    #[serde(rename = "event.id")]
    pub id: String,
    #[serde(rename = "event.action")]
    pub action: Action,
    #[serde(rename = "event.outcome")]
    pub outcome: Outcome,
    pub message: String,
    #[serde(rename = "user.id", skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    #[serde(rename = "user.name", skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(rename = "sguard.job", skip_serializing_if = "Option::is_none")]
    pub job: Option<u32>,
    #[serde(rename = "sguard.restart", skip_serializing_if = "Option::is_none")]
    pub restart: Option<u32>,
    /// The `id` of the job's submit record.
    #[serde(rename = "sguard.submission", skip_serializing_if = "Option::is_none")]
    pub submission: Option<String>,
    #[serde(rename = "sguard.account", skip_serializing_if = "Option::is_none")]
    pub account: Option<String>,
    #[serde(rename = "sguard.class", skip_serializing_if = "Option::is_none")]
    pub class: Option<String>,
    /// The digest of the policy in force.
    #[serde(rename = "sguard.policy", skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
    /// The policy's keys that the request broke. With a successful outcome: in observe mode.
    #[serde(rename = "sguard.rules", default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<String>,
    #[serde(rename = "sguard.details", skip_serializing_if = "Option::is_none")]
    pub details: Option<serde_json::Value>,
}

impl Record {
    const VERSION: u32 = 1;

    /// A record of this moment, with a random id.
    pub fn new(action: Action, outcome: Outcome, message: String) -> io::Result<Self> {
        let id: [u8; 16] = ring::rand::generate(&SystemRandom::new())
            .map_err(|_| io::Error::other("the kernel gave no random bytes"))?
            .expose();
        Ok(Self {
            version: Self::VERSION,
            time: Timestamp::now(),
            id: hex::encode(id),
            action,
            outcome,
            message,
            uid: None,
            user: None,
            job: None,
            restart: None,
            submission: None,
            account: None,
            class: None,
            policy: None,
            rules: Vec::new(),
            details: None,
        })
    }
}
