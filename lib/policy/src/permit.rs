//! Which refusals a grant or an override sets aside.

use sguard_types::{Permit, Waivable};

use crate::{Class, NodeFault, Reason};

impl Class {
    /// Whether the class has this rule at all.
    pub fn sets(&self, rule: Waivable) -> bool {
        match rule {
            Waivable::Members => self.has_members(),
            Waivable::RequireAccount => self.require_account,
            Waivable::Partitions => true,
            Waivable::Regions => self.regions.is_some(),
            Waivable::Qos => self.qos.is_some(),
            Waivable::MaxTime => self.max_time.is_some(),
            Waivable::MaxGpus => self.max_gpus.is_some(),
            Waivable::Agreement => self.agreement.is_some(),
        }
    }
}

impl Reason {
    pub fn is_waived_by(&self, permit: &Permit) -> bool {
        use Reason::*;
        let (class, rule) = match self {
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
        permit.sets_aside(class, rule)
    }

    /// Of the permits that waive it, the one that lasts longest.
    pub fn best_permit<'p>(&self, permits: &'p [Permit]) -> Option<&'p Permit> {
        permits.iter().filter(|permit| self.is_waived_by(permit)).max_by_key(|permit| permit.until)
    }
}
