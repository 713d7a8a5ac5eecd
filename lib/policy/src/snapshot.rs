//! Everything slow to find out, as `sguard-controld` hands it to the plugin in slurmctld.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sguard_types::{Layout, Permit, Postures};

use crate::{ControllerSettings, PolicyText};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    pub version: u32,
    pub written_at: Timestamp,
    /// The last good policy; `None` if there has never been one.
    pub policy: Option<PolicyText>,
    /// Keyed by user id.
    pub users: BTreeMap<u32, UserFacts>,
    /// Empty until slurmctld has answered once.
    pub layout: Layout,
    /// By user id; `None` until slurmctld has answered once.
    pub default_accounts: Option<BTreeMap<u32, String>>,
    /// A disk of the controller's audit log has next to no room.
    #[serde(default)]
    pub is_log_full: bool,
    /// By user id.
    #[serde(default)]
    pub permits: BTreeMap<u32, Vec<Permit>>,
    /// Empty unless a class requires something of its nodes.
    #[serde(default)]
    pub postures: Postures,
}

impl Snapshot {
    pub const VERSION: u32 = 1;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserFacts {
    /// `None` for an id that the directory does not know.
    pub name: Option<String>,
    /// Those of the policy's groups that the user is in.
    pub groups: BTreeSet<String>,
    pub checked_at: Timestamp,
}

impl ControllerSettings {
    /// Whether a fact from `then` still counts. One dated far ahead is no fresher than an old one.
    pub fn trusts(&self, then: Timestamp, now: Timestamp) -> bool {
        now.duration_since(then).unsigned_abs().as_secs() < self.snapshot_max_age_seconds.into()
    }
}
