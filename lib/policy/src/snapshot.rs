//! What is too slow to look up inside slurmctld. `sguard-controld` gathers it for the plugin there.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sguard_types::{Layout, Permit, Postures};

use crate::{Owner, PolicyText};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    pub written_at: Timestamp,
    /// The last good policy; `None` if there has never been one.
    pub policy: Option<PolicyText>,
    /// Keyed by user id.
    pub users: BTreeMap<u32, UserFacts>,
    /// Empty until slurmctld has answered once.
    pub layout: Layout,
    /// By user id; `None` until slurmctld has answered once.
    pub default_accounts: Option<BTreeMap<u32, String>>,
    /// A disk of the controller's audit log is nearly full.
    #[serde(default)]
    pub is_log_full: bool,
    /// By user id.
    #[serde(default)]
    pub permits: BTreeMap<u32, Vec<Permit>>,
    /// Empty unless a class requires something of its nodes.
    #[serde(default)]
    pub postures: Postures,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserFacts {
    /// `None` for an id that the directory does not know.
    pub name: Option<String>,
    /// The user's groups, as far as the policy names them.
    pub groups: BTreeSet<String>,
    pub checked_at: Timestamp,
}

impl<'a> From<&'a UserFacts> for Owner<'a> {
    fn from(user: &'a UserFacts) -> Self {
        Self::Known { name: user.name.as_deref(), groups: &user.groups }
    }
}
