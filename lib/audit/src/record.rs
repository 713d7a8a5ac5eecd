//! One thing that happened. Field names follow the Elastic Common Schema where it has one.

use std::io;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sguard_state::job_record::JobRecord;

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
    /// More of a start's stores than its own record has room for.
    Stores,
    /// Files in a store that a job opened.
    Files,
    /// An admin ran `sguard`.
    Command,
    /// What `sguard doctor` found.
    Doctor,
    /// An admin set a protection aside.
    Override,
    /// A step in the life of a grant, or of an override once it is given.
    Grant,
    /// Files came into a store.
    Ingest,
    /// A store was checked against its manifests.
    Verify,
    /// Files were searched for identifiers.
    Scan,
    /// A step in the release of files from a store.
    Export,
    /// A step in the deletion of files that are past their retention.
    Expire,
    /// What a node meets of the classes' requirements has changed.
    Posture,
    /// The verdict on a node's attestation has changed, or its TPM was enrolled.
    Attest,
    /// A node's parts were recorded, or differ from the record.
    Inventory,
    /// A step asked for a container.
    Image,
    /// The bytes that left a job by srun, sattach, X11 or ssh.
    Console,
    /// A file of the chain begins, or the host shows that it is alive.
    Checkpoint,
    /// The spool held something that is no record, as a write to a full disk leaves.
    Damaged,
    /// Written by a later release.
    #[serde(other)]
    Other,
}

impl Action {
    pub const ALL: [Self; 31] = {
        use Action::*;
        [
            Submit, Modify, Start, Hold, End, Wipe, Deny, Drain, Resume, Health, Incident,
            Quarantine, Policy, Stores, Files, Command, Doctor, Override, Grant, Ingest, Verify,
            Scan, Export, Expire, Posture, Attest, Inventory, Image, Console, Checkpoint, Damaged,
        ]
    };

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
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
    /// The names of the stores that it is about.
    #[serde(rename = "sguard.stores", default, skip_serializing_if = "Vec::is_empty")]
    pub stores: Vec<String>,
    #[serde(rename = "sguard.details", skip_serializing_if = "Option::is_none")]
    pub details: Option<serde_json::Value>,
}

impl Record {
    const VERSION: u32 = 2;

    /// A record about a run on this node.
    pub fn of_job(
        job: &JobRecord,
        action: Action,
        outcome: Outcome,
        message: String,
    ) -> io::Result<Self> {
        let mut record = Self::new(action, outcome, message)?;
        record.uid = Some(job.uid.to_string());
        record.user.clone_from(&job.user);
        record.job = Some(job.run.job.get());
        record.restart = Some(job.run.restart);
        record.submission.clone_from(&job.submission);
        record.class = job.class.as_ref().map(ToString::to_string);
        Ok(record)
    }

    /// A record of this moment, with a random id.
    pub fn new(action: Action, outcome: Outcome, message: String) -> io::Result<Self> {
        Ok(Self {
            version: Self::VERSION,
            time: Timestamp::now(),
            id: hex::encode(sguard_sys::random::<16>()?),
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
            stores: Vec::new(),
            details: None,
        })
    }
}
