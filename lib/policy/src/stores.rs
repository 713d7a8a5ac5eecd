//! What a job may do with each store.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::Serialize;
use sguard_types::text::{printable, quoted};
use sguard_types::{Access, ClassName, Mode};

use crate::{Policy, Stewardship};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Store {
    pub path: PathBuf,
    /// Where the data lies, if it is at `path` only inside the jobs that may use it.
    pub source: Option<PathBuf>,
    /// The site's word that its file server keeps the store from every host that users log in to.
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
    /// Where the data lies outside any job.
    pub fn location(&self) -> &Path {
        self.source.as_ref().unwrap_or(&self.path)
    }

    /// Whether the policy alone shows that users reach it outside jobs.
    pub fn is_open(&self) -> bool {
        self.source.is_none() && !self.closed_by_server
    }

    /// The command that closes the store of this name, for a message.
    pub fn close_command(name: &str) -> String {
        format!("`sguard store close {} --login HOSTS`", printable(name, 64))
    }

    /// Whether a partition in `region` cannot be expected to have it.
    pub fn is_outside(&self, region: Option<&str>) -> bool {
        self.region.as_deref().zip(region).is_some_and(|(own, other)| own != other)
    }
}

/// Who, within its class, may use a store. A job has to meet each list that is given.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct StoreMembers {
    /// In lower case.
    pub accounts: Option<BTreeSet<String>>,
    pub groups: Option<BTreeSet<String>>,
}

impl StoreMembers {
    pub fn is_limited(&self) -> bool {
        self.accounts.is_some() || self.groups.is_some()
    }

    fn admits(&self, job: &StoreUser) -> bool {
        let has_account = |accounts: &BTreeSet<String>| {
            job.account.is_some_and(|account| accounts.contains(&account.trim().to_lowercase()))
        };
        self.accounts.as_ref().is_none_or(has_account)
            && self.groups.as_ref().is_none_or(|groups| !groups.is_disjoint(job.groups))
    }

    fn is_within(&self, outer: &Self) -> bool {
        let fits = |inner: &Option<BTreeSet<_>>, outer: &Option<BTreeSet<_>>| match (inner, outer) {
            (Some(inner), Some(outer)) => inner.is_subset(outer),
            (_, outer) => outer.is_none(),
        };
        fits(&self.accounts, &outer.accounts) && fits(&self.groups, &outer.groups)
    }
}

/// All of a job that its access to stores depends on.
#[derive(Clone, Copy, Debug)]
pub struct StoreUser<'a> {
    pub class: Option<&'a ClassName>,
    pub mode: Mode,
    pub is_confined: bool,
    pub account: Option<&'a str>,
    pub groups: &'a BTreeSet<String>,
    /// The limited store that it works in. It gives up those that would keep it from writing there.
    pub study: Option<&'a str>,
}

/// So that a submission need not go through all stores.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct StoreIndex {
    by_path: HashMap<OsString, String>,
    limited: Vec<String>,
    open: BTreeMap<ClassName, Vec<String>>,
}

impl StoreIndex {
    pub fn add(&mut self, name: &str, store: &Store) {
        self.by_path.insert(store.path.clone().into(), name.to_owned());
        if store.members.is_limited() {
            self.limited.push(name.to_owned());
        }
        if store.is_open() {
            self.open.entry(store.class.clone()).or_default().push(name.to_owned());
        }
    }
}

fn open_store_warning(name: &str) -> String {
    format!(
        "store {} has no `source`, so users reach it outside jobs, and an enforced class starts no job on it; run {}",
        quoted(name),
        Store::close_command(name)
    )
}

/// Those who can read a store.
type Readers<'p> = (&'p ClassName, &'p StoreMembers);

impl Policy {
    /// The innermost store that holds `path`, which has no `.`, `..` or doubled slash.
    pub fn store_at(&self, path: &Path) -> Option<(&str, &Store)> {
        let name =
            path.ancestors().find_map(|dir| self.store_index.by_path.get(dir.as_os_str()))?;
        Some((name, self.stores.get(name)?))
    }

    /// Whether jobs that have no right to the store must not see it.
    pub fn is_secret(&self, store: &Store) -> bool {
        store.members.is_limited() || self.classes.get(&store.class).is_some_and(|it| it.sensitive)
    }

    /// Whether the job may not start while users can reach the store outside jobs.
    pub fn needs_closed(&self, job: &StoreUser, store: &Store) -> bool {
        !store.closed_by_server
            && job.mode == Mode::Enforce
            && self.is_secret(store)
            && self.is_enforced_on(job, store)
            && self.entitlement(job, store) >= Some(Access::Read)
    }

    /// A store that the job needs closed, and that has no `source`. An outer one comes first.
    pub(crate) fn open_store_of(&self, job: &StoreUser) -> Option<&str> {
        let own = job.class?;
        let sensitive = (self.classes.get(own)?.reads.iter().chain([own]))
            .filter(|&name| self.classes.get(name).is_some_and(|class| class.sensitive))
            .filter_map(|name| self.store_index.open.get(name));
        (sensitive.flatten().chain(&self.store_index.limited))
            .filter_map(|name| self.stores.get_key_value(name))
            .filter(|(_, store)| store.is_open() && self.needs_closed(job, store))
            .min_by_key(|(_, store)| &store.path)
            .map(|(name, _)| name.as_str())
    }

    /// A warning for each store that has to be closed before an enforced class can use it.
    pub fn open_store_warnings(&self) -> impl Iterator<Item = String> {
        self.open_secrets().map(|(name, _)| open_store_warning(name))
    }

    /// Those of [`Self::open_store_warnings`] that now keep jobs of `class` from starting.
    pub fn open_store_warnings_for(&self, class: &ClassName) -> impl Iterator<Item = String> {
        let enforced =
            |name: &ClassName| self.classes.get(name).filter(|it| it.mode == Mode::Enforce);
        let is_needed = move |store: &Store| {
            let may_use = |it: &crate::Class| *class == store.class || it.protections.confine;
            self.reads(class, &store.class)
                && enforced(class).is_some_and(may_use)
                && enforced(&store.class).is_some()
        };
        let needed = self.open_secrets().filter(move |(_, store)| is_needed(store));
        needed.map(|(name, _)| open_store_warning(name))
    }

    fn open_secrets(&self) -> impl Iterator<Item = (&String, &Store)> {
        self.stores.iter().filter(|(_, store)| store.is_open() && self.is_secret(store))
    }

    /// Every store that is more to the job than an ordinary directory.
    pub fn access<'p>(
        &'p self,
        job: &StoreUser,
    ) -> impl Iterator<Item = (&'p str, &'p Store, Access)> {
        let secrets = self.secrets_read_by(job);
        self.stores.iter().filter_map(move |(name, store)| {
            Some((name.as_str(), store, self.narrowed(job, store, &secrets)?))
        })
    }

    pub fn access_to(&self, job: &StoreUser, store: &Store) -> Option<Access> {
        self.narrowed(job, store, &self.secrets_read_by(job))
    }

    /// The groups that can make a difference to a job of this class.
    pub fn store_groups(&self, class: &ClassName) -> BTreeSet<&str> {
        let stores = self.limited_stores().filter(|store| self.reads(class, &store.class));
        stores.flat_map(|store| store.members.groups.iter().flatten()).map(String::as_str).collect()
    }

    pub(crate) fn has_limited_stores(&self) -> bool {
        !self.store_index.limited.is_empty()
    }

    fn limited_stores(&self) -> impl Iterator<Item = &Store> {
        self.store_index.limited.iter().filter_map(|name| self.stores.get(name))
    }

    fn reads(&self, reader: &ClassName, owner: &ClassName) -> bool {
        reader == owner || self.classes.get(reader).is_some_and(|it| it.reads.contains(owner))
    }

    fn is_enforced_on(&self, job: &StoreUser, store: &Store) -> bool {
        match job.class == Some(&store.class) {
            true => job.mode == Mode::Enforce,
            false => self.classes.get(&store.class).is_none_or(|it| it.mode == Mode::Enforce),
        }
    }

    /// By the store's own rules, whatever else the job can read.
    fn entitlement(&self, job: &StoreUser, store: &Store) -> Option<Access> {
        let is_own = job.class == Some(&store.class);
        let reads = job.class.is_some_and(|class| self.reads(class, &store.class));
        let is_enforced = self.is_enforced_on(job, store);
        if is_enforced && self.is_secret(store) {
            let study = job.study.and_then(|name| self.stores.get(name));
            let suits = |study: &Store| self.are_among(readers(study), readers(store));
            let is_admitted = (is_own || (reads && job.is_confined))
                && store.members.admits(job)
                && (!store.members.is_limited() || study.is_none_or(suits));
            if !is_admitted {
                return Some(Access::Hidden);
            }
        }
        let is_free = is_own || (job.mode == Mode::Observe && !is_enforced);
        reads.then_some(if is_free { Access::Write } else { Access::Read })
    }

    fn secrets_read_by(&self, job: &StoreUser) -> BTreeSet<Readers<'_>> {
        let is_read = |store: &&Store| {
            self.is_enforced_on(job, store) && self.entitlement(job, store) >= Some(Access::Read)
        };
        self.limited_stores().filter(is_read).map(readers).collect()
    }

    /// A job may write only where all who read may also read each limited store that it sees.
    fn narrowed(
        &self,
        job: &StoreUser,
        store: &Store,
        secrets: &BTreeSet<Readers>,
    ) -> Option<Access> {
        let leaks = || secrets.iter().any(|&secret| !self.are_among(readers(store), secret));
        match self.entitlement(job, store)? {
            Access::Write if leaks() => Some(Access::Read),
            access => Some(access),
        }
    }

    fn are_among(&self, (class, members): Readers, (outer_class, outer): Readers) -> bool {
        let reads_both = |reader| !self.reads(reader, class) || self.reads(reader, outer_class);
        members.is_within(outer) && (class == outer_class || self.classes.keys().all(reads_both))
    }
}

fn readers(store: &Store) -> Readers<'_> {
    (&store.class, &store.members)
}
