//! The settings for grants, and for data from its arrival to its deletion.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GrantSettings {
    pub max_days: u32,
    pub max_override_hours: u32,
}

impl Default for GrantSettings {
    fn default() -> Self {
        Self { max_days: 90, max_override_hours: 12 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct DataSettings {
    /// Holds manifests, exports and lists of what is due.
    pub path: PathBuf,
    /// Besides the stores, where a steward's scan reads as root.
    pub scan_roots: Vec<PathBuf>,
}

impl Default for DataSettings {
    fn default() -> Self {
        Self { path: "/var/lib/sguard/data".into(), scan_roots: Vec::new() }
    }
}

/// A site's own identifiers: regular expressions, by name.
pub type Patterns = BTreeMap<String, String>;

/// How a store's data is looked after.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Stewardship {
    /// The Unix groups of its stewards; `None` for every steward.
    pub stewards: Option<Vec<String>>,
    /// `None` keeps files for ever.
    pub retention_days: Option<u32>,
    /// The matter for which nothing in it may expire.
    pub legal_hold: Option<String>,
}
