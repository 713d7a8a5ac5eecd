//! What a job may do in a store, and how that is recorded.

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Hidden,
    Read,
    Write,
}

/// How the audit log names the files that jobs open in a class's stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[derive(IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum FileRecords {
    None,
    /// For stores whose file names are sensitive themselves.
    Inodes,
    Paths,
}

impl FileRecords {
    pub fn name(self) -> &'static str {
        self.into()
    }
}
