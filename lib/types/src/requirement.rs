//! What a class can require of a node, and which of that each node meets.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Requirement {
    SecureBoot,
    Lockdown,
    EncryptedSwap,
    EncryptedDisks,
    Fips,
    Ecc,
    ApprovedDriver,
    ApprovedVbios,
    ConfidentialGpu,
    /// The only one that is not the node's own word.
    Attested,
}

impl Requirement {
    pub const ALL: [Self; 10] = [
        Self::SecureBoot,
        Self::Lockdown,
        Self::EncryptedSwap,
        Self::EncryptedDisks,
        Self::Fips,
        Self::Ecc,
        Self::ApprovedDriver,
        Self::ApprovedVbios,
        Self::ConfidentialGpu,
        Self::Attested,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::SecureBoot => "secure-boot",
            Self::Lockdown => "lockdown",
            Self::EncryptedSwap => "encrypted-swap",
            Self::EncryptedDisks => "encrypted-disks",
            Self::Fips => "fips",
            Self::Ecc => "ecc",
            Self::ApprovedDriver => "approved-driver",
            Self::ApprovedVbios => "approved-vbios",
            Self::ConfidentialGpu => "confidential-gpu",
            Self::Attested => "attested",
        }
    }

    pub fn is_about_gpus(self) -> bool {
        matches!(
            self,
            Self::Ecc | Self::ApprovedDriver | Self::ApprovedVbios | Self::ConfidentialGpu
        )
    }
}

pub type Requirements = BTreeSet<Requirement>;

/// By node, those that it meets.
pub type Postures = BTreeMap<String, Requirements>;
