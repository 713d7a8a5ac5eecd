//! What a grant or an override means for the decision: one rule of one class, set aside for a time.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Class, ClassName, NodeFault, Reason};

/// The rules that can be set aside. The protections on the node cannot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Waivable {
    /// `groups` and `users`, which are one rule.
    #[serde(rename = "groups")]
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
    pub const ALL: [Self; 8] = {
        use Waivable::*;
        [Members, RequireAccount, Partitions, Regions, Qos, MaxTime, MaxGpus, Agreement]
    };

    /// In the class's table.
    pub fn key(self) -> &'static str {
        match self {
            Self::Members => "groups",
            Self::RequireAccount => "require_account",
            Self::Partitions => "partitions",
            Self::Regions => "regions",
            Self::Qos => "qos",
            Self::MaxTime => "max_time",
            Self::MaxGpus => "max_gpus",
            Self::Agreement => "agreement",
        }
    }

    pub fn with_key(key: &str) -> Option<Self> {
        let key = if key == "users" { "groups" } else { key };
        Self::ALL.into_iter().find(|rule| rule.key() == key)
    }

    pub fn is_set_in(self, class: &Class) -> bool {
        match self {
            Self::Members => class.has_members(),
            Self::RequireAccount => class.require_account,
            Self::Partitions => true,
            Self::Regions => class.regions.is_some(),
            Self::Qos => class.qos.is_some(),
            Self::MaxTime => class.max_time.is_some(),
            Self::MaxGpus => class.max_gpus.is_some(),
            Self::Agreement => class.agreement.is_some(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Permit {
    /// The id of the grant or the override.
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

    pub fn covers(&self, reason: &Reason) -> bool {
        use Reason::*;
        let (class, rule) = match reason {
            NotAMember { class, .. } | GroupsUnknown { class } => (class, Waivable::Members),
            WrongAccount { class, .. } => (class, Waivable::RequireAccount),
            ForbiddenPartition { class, .. } => (class, Waivable::Partitions),
            // Another partition's nodes are general ones.
            ForbiddenNode { class, fault, .. } | NoNode { class, fault, .. } => match fault {
                NodeFault::OutsidePartitions | NodeFault::General { .. } => {
                    (class, Waivable::Partitions)
                }
                NodeFault::NotListed | NodeFault::LacksFeature(_) => return false,
            },
            OutsideRegions { class, .. } => (class, Waivable::Regions),
            ForbiddenQos { class, .. } => (class, Waivable::Qos),
            TooLong { class, .. } => (class, Waivable::MaxTime),
            TooManyGpus { class, .. } => (class, Waivable::MaxGpus),
            OutlastsAgreement { class, .. } => (class, Waivable::Agreement),
            _ => return false,
        };
        self.sets_aside(class, rule)
    }

    /// Of those that cover `reason`, the one that lasts longest.
    pub fn best_for<'p>(permits: &'p [Self], reason: &Reason) -> Option<&'p Self> {
        permits.iter().filter(|permit| permit.covers(reason)).max_by_key(|permit| permit.until)
    }
}
