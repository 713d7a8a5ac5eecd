//! The details of events about a job, from its submission until it ends.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sguard_state::job_record::View;
use sguard_state::scratch::ScratchDir;
use sguard_types::{ClassName, Denial, FileRecords, Mode, Protections, Requirements};

/// How much text a request held while its user had a sensitive job. The text is never recorded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SentText {
    pub text_bytes: u64,
    pub sent_from: SentFrom,
    pub sender_job: Option<u32>,
    pub sender_class: ClassName,
}

/// Whether a request came from inside the sensitive job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SentFrom {
    Job,
    Unknown,
    Elsewhere,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub node: String,
    pub node_count: u32,
    pub partition: Option<String>,
    pub region: Option<String>,
    pub agreement: Option<Agreement>,
    pub mode: Option<Mode>,
    pub sensitive: bool,
    #[serde(default)]
    pub files_recorded: bool,
    /// The digest of the policy that admitted the job.
    pub policy_at_submission: Option<String>,
    /// `None` if the node refused the job.
    pub protections: Option<Protections>,
    pub node_requires: Option<Requirements>,
    /// `None` unless the node was measured for this job.
    pub node_meets: Option<Requirements>,
    #[serde(default)]
    pub images_checked: bool,
    pub view: Option<View>,
    #[serde(default)]
    pub firewall: bool,
    pub scratch: Option<ScratchDir>,
    pub gpus_to_wipe: Option<Vec<String>>,
    /// As in [`Stores`].
    #[serde(default)]
    pub writable_stores: Vec<String>,
    #[serde(default)]
    pub other_stores: Vec<String>,
}

/// The data use agreement under which a job ran.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Agreement {
    pub id: String,
    pub expires: Timestamp,
}

/// The stores that a job's class names are in the record's own `stores`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stores {
    /// Among the class's stores and `other_stores`.
    pub writable_stores: Vec<String>,
    /// The stores that are ordinary directories to the job.
    #[serde(default)]
    pub other_stores: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Files {
    pub count: u64,
    /// Whether the lists hold paths or the numbers of inodes.
    pub form: Option<FileRecords>,
    /// Another process on the node may have opened the files.
    pub uncertain: bool,
    pub opened: Vec<String>,
    pub written: Vec<String>,
}

/// The counts are from the job's start on this node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deny {
    #[serde(rename = "final")]
    pub is_final: bool,
    pub packets: u64,
    pub destinations: Vec<Denial>,
}

/// The counts are from the job's start on this node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Console {
    #[serde(rename = "final")]
    pub is_final: bool,
    pub bytes: u64,
    pub limit: Option<u64>,
    /// The console has reached its limit.
    pub cut: bool,
    pub slurm_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub step: String,
    pub digest: Option<String>,
    /// `None` if the image was refused.
    #[serde(flatten)]
    pub approved: Option<ApprovedImage>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApprovedImage {
    pub image: String,
    /// The public key that has signed the image.
    pub key: Option<PathBuf>,
}
