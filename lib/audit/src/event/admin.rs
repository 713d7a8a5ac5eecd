//! The details of events about administration: commands, grants, the policy and the log itself.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sguard_state::grant::Grant;
use sguard_types::{ClassName, Mode};
use strum::IntoStaticStr;

/// Each variant holds the command's name, such as "audit enroll".
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Command {
    /// Recorded before the command runs.
    Started { event: String },
    /// The caller's role does not allow the command.
    Refused { refused: String },
    /// The record's message says what the command has done.
    Finished {
        result_of: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        keys: Vec<EnrolledKey>,
    },
}

impl Command {
    pub fn finished(name: &str) -> Self {
        Self::Finished { result_of: name.into(), keys: Vec::new() }
    }
}

/// A host's public key, in hex, and the number of the first file that it signs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EnrolledKey {
    pub host: String,
    pub since: u64,
    pub ed25519: String,
}

/// The names of the checks of `sguard doctor`, by their result.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Doctor {
    pub canary: bool,
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    pub passed: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, IntoStaticStr)]
#[serde(tag = "event", rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[expect(clippy::large_enum_variant, reason = "events are not kept in bulk")]
pub enum Override {
    /// `sguard override`. Its later steps are recorded as those of a grant.
    Give { grant: String, terms: Grant },
    /// `sguard wipe --abandon`, by the user with the id `admin`.
    Abandon { admin: u32, reason: String },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GrantEvent {
    pub event: GrantStep,
    /// The grant's id.
    pub grant: String,
    /// All of the grant, so that a report needs no earlier record. `None` when a job uses it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub terms: Option<Grant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum GrantStep {
    Ask,
    Give,
    Refuse,
    /// A job starts under the grant.
    Use,
    Revoke,
    End,
    /// A job is cancelled, as the grant has ended.
    Cancel,
}

/// Which parts of the policy are enforced, and which only observed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicyModes {
    /// The digest of the policy before, if that was another.
    pub previous: Option<String>,
    pub mode: Mode,
    pub health_mode: Mode,
    /// The first of the `observed_count` classes in observe mode.
    pub observed: Vec<ClassName>,
    pub observed_count: usize,
}

/// A chain's files are given by their numbers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Checkpoint {
    /// The first record of a file. The files before `kept_from` are past their retention.
    FileBegins {
        previous_file: Option<u64>,
        /// No record in the previous file has a later time.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        previous_latest: Option<Timestamp>,
        kept_from: u64,
    },
    /// The controller has deleted old files of `node` from the central copy.
    FilesDeleted { node: String, deleted_through: u64 },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lost {
    pub count: u64,
}
