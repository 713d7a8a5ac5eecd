//! The details of `sguard data`'s events. `subject` is the id of the ingest, manifest, export or
//! list. Checksums are SHA-256, in hex. No event names a file in a store.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, IntoStaticStr)]
#[serde(tag = "event", rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Ingest {
    Refuse {
        subject: Option<String>,
    },
    Begin(IngestSource),
    End {
        #[serde(flatten)]
        source: IngestSource,
        /// `None` if the ingest was cut short.
        #[serde(flatten)]
        totals: Option<IngestTotals>,
    },
}

impl Ingest {
    pub fn subject(&self) -> Option<&String> {
        match self {
            Self::Refuse { subject } => subject.as_ref(),
            Self::Begin(source) | Self::End { source, .. } => Some(&source.subject),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct IngestSource {
    pub subject: String,
    /// Where the data comes from, in the steward's words.
    pub origin: String,
    #[serde(default)]
    pub from_stores: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct IngestTotals {
    pub copied: u64,
    /// Files that the store had with the same content. The manifest lists them too.
    pub already_there: u64,
    pub left_out: u64,
    pub bytes: u64,
    pub manifest: PathBuf,
    pub manifest_sha256: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, IntoStaticStr)]
#[serde(tag = "event", rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Verify {
    Refuse {
        subject: Option<String>,
    },
    End {
        subject: Option<String>,
        #[serde(flatten)]
        totals: VerifyTotals,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VerifyTotals {
    pub intact: u64,
    pub changed: u64,
    pub missing: u64,
    pub unreadable: u64,
    pub unlisted: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, IntoStaticStr)]
#[serde(tag = "event", rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Scan {
    Refuse { subject: Option<String> },
    End(ScanTotals),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ScanTotals {
    pub files: u64,
    pub with_findings: u64,
    pub not_understood: u64,
    pub unread: u64,
    /// The scan does not follow them.
    pub symlinks: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, IntoStaticStr)]
#[serde(tag = "event", rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Export {
    Refuse {
        subject: Option<String>,
    },
    /// Recorded when a steward first looks at the request.
    Ask(ExportSummary),
    View(ExportSummary),
    Approve(ExportSummary),
    Reject(ExportSummary),
    Begin(ExportSummary),
    Release(ExportSummary),
}

impl Export {
    pub fn subject(&self) -> Option<&String> {
        match self {
            Self::Refuse { subject } => subject.as_ref(),
            Self::Ask(it) | Self::View(it) | Self::Reject(it) => Some(&it.subject),
            Self::Approve(it) | Self::Begin(it) | Self::Release(it) => Some(&it.subject),
        }
    }
}

/// It leaves out the paths and the researcher's reason, which can hold sensitive data.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ExportSummary {
    pub subject: String,
    pub asked_by: String,
    pub approved_by: Option<String>,
    /// When the files' content was fixed.
    pub as_of: Timestamp,
    pub files: usize,
    pub bytes: u64,
    pub list_sha256: String,
    /// The store that the destination lies in.
    pub to_store: Option<String>,
    /// Of the largest files, and only in an approval.
    pub checksums: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, IntoStaticStr)]
#[serde(tag = "event", rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Expire {
    Refuse {
        subject: Option<String>,
    },
    List {
        subject: Option<String>,
        #[serde(flatten)]
        totals: DueTotals,
    },
    Begin {
        subject: String,
        files: u64,
    },
    End {
        subject: String,
        method: String,
        method_means: String,
        #[serde(flatten)]
        totals: DeletionTotals,
    },
}

impl Expire {
    pub fn subject(&self) -> Option<&String> {
        match self {
            Self::Refuse { subject } | Self::List { subject, .. } => subject.as_ref(),
            Self::Begin { subject, .. } | Self::End { subject, .. } => Some(subject),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DueTotals {
    /// The list's id, which is derived from its content. `None` if no file is due.
    pub list: Option<String>,
    pub due: u64,
    pub bytes: u64,
    /// Files that are not due, although tar or rsync has given them old dates.
    pub arrived_later: u64,
    /// Files that may be due and are not listed, as the time of their arrival is unknown.
    pub maybe_due: u64,
    pub not_looked_at: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeletionTotals {
    pub deleted: u64,
    pub bytes: u64,
    pub had_other_links: u64,
    pub gone: u64,
    pub kept: u64,
    pub failed: u64,
    pub receipt: PathBuf,
    pub receipt_sha256: String,
}
