//! What a job may do in a store, and how that is recorded.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Hidden,
    Read,
    Write,
}

/// How the files that jobs open in a class's stores go on record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FileRecords {
    None,
    /// For stores whose file names are sensitive themselves.
    Inodes,
    Paths,
}

impl FileRecords {
    pub const ALL: [Self; 3] = [Self::None, Self::Inodes, Self::Paths];

    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Inodes => "inodes",
            Self::Paths => "paths",
        }
    }
}
