//! What a class can require of a node, and which requirements each node meets.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[derive(IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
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
    /// Checked by the controller. The node itself reports all the others.
    Attested,
}

impl Requirement {
    pub fn all() -> impl Iterator<Item = Self> {
        Self::VARIANTS.iter().copied()
    }

    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn is_about_gpus(self) -> bool {
        [Self::Ecc, Self::ApprovedDriver, Self::ApprovedVbios, Self::ConfidentialGpu]
            .contains(&self)
    }
}

pub type Requirements = BTreeSet<Requirement>;

pub type Postures = BTreeMap<String, Requirements>;
