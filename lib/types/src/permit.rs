//! What a grant or an override means for the decision: one rule of one class, set aside for a time.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use crate::ClassName;

/// The rules that a permit can waive, each named as its key. The protections on the node cannot be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[derive(IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Waivable {
    /// `groups` and `users`, which are one rule.
    #[serde(rename = "groups")]
    #[strum(serialize = "groups")]
    Members,
    RequireAccount,
    Partitions,
    Regions,
    Qos,
    MaxTime,
    MaxGpus,
    Agreement,
}

impl Waivable {
    pub fn all() -> impl Iterator<Item = Self> {
        Self::VARIANTS.iter().copied()
    }

    /// The key in the class's table.
    pub fn key(self) -> &'static str {
        self.into()
    }

    pub fn with_key(key: &str) -> Option<Self> {
        let key = if key == "users" { "groups" } else { key };
        Self::all().find(|rule| rule.key() == key)
    }
}

/// A grant or an override, as the decision sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Permit {
    pub id: String,
    pub class: ClassName,
    pub rule: Waivable,
    pub until: Timestamp,
}

impl Permit {
    pub fn title(&self) -> String {
        format!("{} {}", if self.rule == Waivable::Members { "grant" } else { "override" }, self.id)
    }

    pub fn sets_aside(&self, class: &ClassName, rule: Waivable) -> bool {
        (&self.class, self.rule) == (class, rule)
    }
}
