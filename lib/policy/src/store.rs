//! A store: a directory whose data belongs to one class.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::Serialize;
use sguard_types::text::printable;
use sguard_types::{ClassName, Mode};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Store {
    pub path: PathBuf,
    /// Where the data really is. If set, the data appears at `path` only inside entitled jobs.
    pub source: Option<PathBuf>,
    /// The site declares that its file server keeps the store from all hosts that users log in to.
    pub closed_by_server: bool,
    /// The store counts as absent unless a file system is mounted here.
    pub mount_point: Option<PathBuf>,
    pub class: ClassName,
    pub region: Option<String>,
    #[serde(flatten)]
    pub members: StoreMembers,
    #[serde(flatten)]
    pub stewardship: Stewardship,
}

impl Store {
    /// Where the data is, as seen from outside any job.
    pub fn location(&self) -> &Path {
        self.source.as_ref().unwrap_or(&self.path)
    }

    /// Whether the policy alone shows that users can reach the store outside jobs.
    pub fn is_open(&self) -> bool {
        self.source.is_none() && !self.closed_by_server
    }

    /// The command that closes the store of this name, for a message.
    pub fn close_command(name: &str) -> String {
        format!("`sguard store close {} --login HOSTS`", printable(name, 64))
    }

    /// Whether the store is in another region, so that the nodes in `region` need not have it.
    pub fn is_outside(&self, region: Option<&str>) -> bool {
        self.region.as_deref().zip(region).is_some_and(|(own, other)| own != other)
    }
}

/// Who looks after a store's data, and how long the data is kept.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Stewardship {
    /// The Unix groups of the store's stewards; `None` for every steward.
    pub stewards: Option<Vec<String>>,
    /// `None` keeps files for ever.
    pub retention_days: Option<u32>,
    /// Names a legal matter. While it is set, no file expires.
    pub legal_hold: Option<String>,
}

/// Who, within a store's class, may use the store. A job has to meet each list that is given.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct StoreMembers {
    /// In lower case.
    pub accounts: Option<BTreeSet<String>>,
    pub groups: Option<BTreeSet<String>>,
}

impl StoreMembers {
    /// Whether the store is for only a part of its class.
    pub fn is_limited(&self) -> bool {
        self.accounts.is_some() || self.groups.is_some()
    }

    pub(crate) fn admits(&self, job: &StoreUser) -> bool {
        let has_account = |accounts: &BTreeSet<String>| {
            job.account.is_some_and(|account| accounts.contains(&account.trim().to_lowercase()))
        };
        self.accounts.as_ref().is_none_or(has_account)
            && self.groups.as_ref().is_none_or(|groups| !groups.is_disjoint(job.groups))
    }

    /// Whether everyone who meets these lists meets those of `outer` too.
    pub(crate) fn is_within(&self, outer: &Self) -> bool {
        let fits = |inner: &Option<BTreeSet<_>>, outer: &Option<BTreeSet<_>>| match (inner, outer) {
            (Some(inner), Some(outer)) => inner.is_subset(outer),
            (_, outer) => outer.is_none(),
        };
        fits(&self.accounts, &outer.accounts) && fits(&self.groups, &outer.groups)
    }
}

/// The facts about a job that decide its access to stores.
#[derive(Clone, Copy, Debug)]
pub struct StoreUser<'a> {
    pub class: Option<&'a ClassName>,
    pub mode: Mode,
    pub is_confined: bool,
    pub account: Option<&'a str>,
    pub groups: &'a BTreeSet<String>,
    /// The limited store that the job works in. Other limited stores are hidden from the job if
    /// reading them would keep it from writing to this one.
    pub study: Option<&'a str>,
}
