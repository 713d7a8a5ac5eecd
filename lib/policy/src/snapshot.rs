//! What is too slow to look up inside slurmctld. `sguard-controld` gathers it for the plugin there.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sguard_types::{FaultyNodes, Layout, Moment, Permit, Postures, Uptime};

use crate::{Owner, PolicyText};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    pub written_at: Timestamp,
    /// `None` in a snapshot of release 0.1.0.
    #[serde(default)]
    pub written_at_uptime: Option<Uptime>,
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
    #[serde(default, skip_serializing_if = "FaultyNodes::is_empty")]
    pub faulty_nodes: FaultyNodes,
    /// The secret behind the MCS labels of [`crate::PeerGroup`]. Empty in a snapshot of 0.1.0.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub label_key: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserFacts {
    /// `None` for an id that the directory does not know.
    pub name: Option<String>,
    /// The user's groups, as far as the policy names them.
    pub groups: BTreeSet<String>,
    pub checked_at: Timestamp,
    #[serde(default)]
    pub checked_at_uptime: Option<Uptime>,
}

impl Snapshot {
    pub fn written(&self) -> Moment {
        Moment { time: self.written_at, uptime: self.written_at_uptime }
    }
}

impl UserFacts {
    /// `None` if the facts have been discarded.
    pub fn checked(&self) -> Option<Moment> {
        let checked = Moment { time: self.checked_at, uptime: self.checked_at_uptime };
        (self.checked_at != Timestamp::UNIX_EPOCH).then_some(checked)
    }

    /// Keeps the facts from counting until they are checked again.
    pub fn discard(&mut self) {
        (self.checked_at, self.checked_at_uptime) = (Timestamp::UNIX_EPOCH, None);
    }
}

impl<'a> From<&'a UserFacts> for Owner<'a> {
    fn from(user: &'a UserFacts) -> Self {
        Self::Known { name: user.name.as_deref(), groups: &user.groups }
    }
}
