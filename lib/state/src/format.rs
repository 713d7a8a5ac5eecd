//! The version of each format that sguard stores as JSON, and the one check of those versions.
//!
//! Every later release must open what a release has stored, so `oldest` is the first version that
//! was released.

use std::io;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sguard_sys::fs::{failed, if_present};

use crate::files::{self, Replace};

/// Version 2 has `images`, which a reader of version 1 would pass over.
pub const STAMP: Format = Format { oldest: 1, newest: 2 };
/// Version 4 has `images`, and 5 has `studies` and `is_session`, which older readers would pass over.
pub const JOB_RECORD: Format = Format { oldest: 3, newest: 5 };
pub const AUDIT_RECORD: Format = Format { oldest: 2, newest: 2 };
pub const AUDIT_KEY: Format = Format::FIRST;
pub const FORWARDING_POSITION: Format = Format::FIRST;
pub const ANCHORS: Format = Format::FIRST;
pub const SNAPSHOT: Format = Format::FIRST;
pub const LAST_GOOD_POLICY: Format = Format::FIRST;
pub const JOB_STATUS: Format = Format::FIRST;
pub const HOME_COPIES: Format = Format::FIRST;
pub const NODE_ADDRESSES: Format = Format::FIRST;
pub const HEALTH: Format = Format::FIRST;
pub const START_FAULTS: Format = Format::FIRST;
pub const KNOWN_STORES: Format = Format::FIRST;
pub const GPU_USE: Format = Format::FIRST;
pub const SPARES: Format = Format::FIRST;
pub const GRANTS: Format = Format::FIRST;
pub const ATTESTATION_VERDICTS: Format = Format::FIRST;
pub const NODE_REPORTS: Format = Format::FIRST;
/// An enrolment, and the challenge for a quote.
pub const TPM: Format = Format::FIRST;
pub const INVENTORY: Format = Format::FIRST;
/// A store's manifests, exports, arrivals, lists of what is due, and receipts.
pub const STORE_RECORD: Format = Format::FIRST;
pub const REPORT: Format = Format::FIRST;
pub const CERTIFICATE: Format = Format::FIRST;
pub const LINEAGE: Format = Format::FIRST;

/// A job's firewall rules store their version as a string. Any other version is an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FirewallVersion {
    /// The rules are in the nftables table `inet sguard`.
    #[serde(rename = "1")]
    First,
    #[serde(rename = "2")]
    Second,
}

/// A JSON object that has a number under `version`.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    pub oldest: u32,
    pub newest: u32,
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("it has version {0}; update sguard")]
    Version(u32),
    #[error(transparent)]
    Damaged(#[from] serde_json::Error),
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("cannot read {}: {cause}", file.display())]
    Content { file: PathBuf, cause: DecodeError },
}

#[derive(Serialize, Deserialize)]
struct Head {
    version: u32,
}

#[derive(Serialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

impl Format {
    const FIRST: Self = Self { oldest: 1, newest: 1 };

    pub fn check(self, version: u32) -> Result<(), DecodeError> {
        let is_known = (self.oldest..=self.newest).contains(&version);
        if is_known { Ok(()) } else { Err(DecodeError::Version(version)) }
    }

    /// Checks the version first, so that a later release's file is not taken for a damaged one.
    pub fn decode<T: DeserializeOwned>(self, bytes: &[u8]) -> Result<T, DecodeError> {
        self.check(serde_json::from_slice::<Head>(bytes)?.version)?;
        Ok(serde_json::from_slice(bytes)?)
    }

    /// The fields of `content`, after the newest version.
    pub fn versioned(self, content: impl Serialize) -> impl Serialize {
        Versioned { version: self.newest, content }
    }

    pub fn encode(self, content: &impl Serialize) -> io::Result<Vec<u8>> {
        Ok(serde_json::to_vec(&self.versioned(content))?)
    }

    /// `None` if there is no such file. Fails if others than root and SlurmUser could have written it.
    pub fn read<T: DeserializeOwned>(self, file: impl AsRef<Path>) -> Result<Option<T>, ReadError> {
        let file = file.as_ref();
        let bytes = if_present(files::read(file)).map_err(failed("read", file))?;
        let decoded = bytes.map(|bytes| self.decode(&bytes)).transpose();
        decoded.map_err(|cause| ReadError::Content { file: file.into(), cause })
    }

    pub fn write(
        self,
        file: impl AsRef<Path>,
        content: &impl Serialize,
        how: Replace,
    ) -> io::Result<()> {
        how.write(file.as_ref(), &self.encode(content)?)
    }
}

impl From<DecodeError> for io::Error {
    fn from(error: DecodeError) -> Self {
        Self::new(io::ErrorKind::InvalidData, error)
    }
}

impl From<ReadError> for io::Error {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Io(error) => error,
            ReadError::Content { .. } => Self::new(io::ErrorKind::InvalidData, error),
        }
    }
}
