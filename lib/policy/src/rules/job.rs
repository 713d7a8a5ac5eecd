//! What a rule's check is given, and what it returns.

use std::collections::BTreeSet;

use sguard_types::{ClassName, Mode, Permit, SHELL_PARTITION, TimeLimit, Waivable};

use crate::refusal::{ReasonKind, Wording};
use crate::{Class, Defaults, Owner, Policy, Reason, Request, StoreUser};

/// A request whose class has been determined.
pub struct Job<'p, 'r> {
    pub policy: &'p Policy,
    pub name: &'p ClassName,
    pub class: &'p Class,
    pub request: &'r Request<'r>,
    pub defaults: Defaults<'p>,
    /// The owner may use the class without a grant.
    pub is_member: bool,
}

pub struct Breach<'j> {
    /// What a permit has to waive for the job to pass; `None` if no permit can.
    pub waivable: Option<Waivable>,
    /// Called only if no permit admits the job, so that an admitted job does not pay for the text.
    pub reason: Box<dyn FnOnce() -> Reason + 'j>,
}

impl Breach<'_> {
    pub fn with_kind(self, kind: ReasonKind) -> Self {
        let Self { waivable, reason } = self;
        Self { waivable, reason: Box::new(move || reason().with_kind(kind)) }
    }
}

impl<'p, 'r> Job<'p, 'r> {
    /// A breach of the class's `key`. A permit can waive it if [`Waivable`] has that key.
    pub fn breach<'j>(&'j self, key: &'j str, words: impl FnOnce() -> Wording + 'j) -> Breach<'j> {
        let reason = move || Reason::of_class(self.name, key, words());
        Breach { waivable: Waivable::with_key(key), reason: Box::new(reason) }
    }

    /// Of the owner's permits that waive `rule`, the one that ends last. It may have ended.
    pub fn permit_for(&self, rule: Waivable) -> Option<&'r Permit> {
        let permits = self.request.permits.iter();
        permits.filter(|it| it.sets_aside(self.name, rule)).max_by_key(|it| it.until)
    }

    /// Whether a refusal may tell the owner of the class's stores and images.
    pub fn may_see_details(&self) -> bool {
        self.is_member || self.permit_for(Waivable::Members).is_some()
    }

    /// The partitions that the job asks for, or else its default partition.
    pub fn partitions(&self) -> impl Iterator<Item = &str> {
        let asked = self.request.partitions().filter(|_| self.defaults.partition.is_none());
        asked.map(|name| -> &str { name }).chain(self.defaults.partition)
    }

    /// Whether the job is to run on a shell node.
    pub fn is_session(&self) -> bool {
        self.partitions().eq([SHELL_PARTITION])
    }

    /// The limit for a job that gives none: the least of `max_time` and Slurm's DefaultTime.
    pub fn usual_time_limit(&self) -> TimeLimit {
        let of_partition = |name| self.request.layout?.partitions.get(name)?.default_time;
        let limits = self.partitions().filter_map(of_partition).chain(self.class.max_time);
        limits.fold(TimeLimit::Unlimited, Ord::min)
    }

    pub fn study(&self) -> Option<&str> {
        self.defaults.study.or(self.request.study)
    }

    pub fn store_user<'v>(&'v self, study: Option<&'v str>) -> StoreUser<'v> {
        static NO_GROUPS: BTreeSet<String> = BTreeSet::new();
        StoreUser {
            class: Some(self.name),
            mode: Mode::Enforce,
            is_confined: self.class.protections.confine,
            account: self.request.account,
            groups: match self.request.owner {
                Owner::Known { groups, .. } => groups,
                _ => &NO_GROUPS,
            },
            study,
        }
    }

    /// For a rule that depends on the owner's groups, if they could not be looked up.
    pub fn groups_unknown(&self) -> Breach<'_> {
        self.breach("groups", || {
            let cause = "depends on your groups, which could not be looked up in time";
            let remedy =
                "try again in a moment; if it lasts, ask your admin to check sguard-controld";
            (format!("class \"{}\" {cause}", self.name), remedy.into())
        })
    }
}
