//! What a job may do with each store.
//!
//! A store is secret if its class is sensitive, or if it is limited to some accounts or groups.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use sguard_types::text::{listed, quoted};
use sguard_types::{Access, ClassName, Mode};

use crate::{Class, Owner, Policy, Store, StoreMembers, StoreUser};

/// Who can read a store: its class, and its members within that class.
type Readers<'p> = (&'p ClassName, &'p StoreMembers);
/// The readers of each limited store that a job can read.
type Secrets<'p> = BTreeSet<Readers<'p>>;

impl Policy {
    /// The innermost store that holds `path`, which has no `.`, `..` or doubled slash.
    pub fn store_at(&self, path: &Path) -> Option<(&str, &Store)> {
        let name = path.ancestors().find_map(|dir| self.index.store_at.get(dir.as_os_str()))?;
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

    /// A store that the job needs closed, and that has no `source`. Of nested stores, the outer one.
    pub(crate) fn open_store_of(&self, job: &StoreUser) -> Option<&str> {
        let own = job.class?;
        let sensitive = (self.classes.get(own)?.reads.iter().chain([own]))
            .filter(|&name| self.classes.get(name).is_some_and(|class| class.sensitive))
            .filter_map(|name| self.index.open_stores.get(name));
        (sensitive.flatten().chain(&self.index.limited_stores))
            .filter_map(|name| self.stores.get_key_value(name))
            .filter(|(_, store)| store.is_open() && self.needs_closed(job, store))
            .min_by_key(|(_, store)| &store.path)
            .map(|(name, _)| name.as_str())
    }

    /// A warning for each store that has to be closed before an enforced class can use it.
    pub fn open_store_warnings(&self) -> impl Iterator<Item = String> {
        self.stores.iter().filter_map(|(name, store)| self.warning_if_open(name, store))
    }

    /// The [`Self::open_store_warnings`] about stores that keep jobs of `class` from starting.
    pub fn open_store_warnings_for(&self, class: &ClassName) -> impl Iterator<Item = String> {
        let enforced =
            |name: &ClassName| self.classes.get(name).filter(|it| it.mode == Mode::Enforce);
        let is_needed = move |store: &Store| {
            let may_use = |it: &Class| *class == store.class || it.protections.confine;
            self.reads(class, &store.class)
                && enforced(class).is_some_and(may_use)
                && enforced(&store.class).is_some()
        };
        let needed = self.stores.iter().filter(move |(_, store)| is_needed(store));
        needed.filter_map(|(name, store)| self.warning_if_open(name, store))
    }

    fn warning_if_open(&self, name: &str, store: &Store) -> Option<String> {
        let effect = "so users reach it outside jobs, and an enforced class starts no job on it";
        (store.is_open() && self.is_secret(store)).then(|| {
            let (store, command) = (quoted(name), Store::close_command(name));
            format!("store {store} has no `source`, {effect}; run {command}")
        })
    }

    /// The job's access to each store, except stores that are ordinary directories to the job.
    pub fn access(&self, job: &StoreUser) -> impl Iterator<Item = (&str, &Store, Access)> {
        let secrets = self.secrets_read_by(job);
        self.stores.iter().filter_map(move |(name, store)| {
            Some((name.as_str(), store, self.without_leaks(job, store, &secrets)?))
        })
    }

    pub fn access_to(&self, job: &StoreUser, store: &Store) -> Option<Access> {
        self.without_leaks(job, store, &self.secrets_read_by(job))
    }

    /// The stores that can hold the owner's lasting home, with the job's study first.
    pub fn home_stores(&self, job: &StoreUser) -> impl Iterator<Item = &Store> {
        let study = job.study.and_then(|name| self.stores.get(name));
        let study = study.filter(|store| self.access_to(job, store) == Some(Access::Write));
        let writable = self.access(job).filter(|&(.., access)| access == Access::Write);
        study.into_iter().chain(writable.map(|(_, store, _)| store))
    }

    /// The limited stores that the job can read. Two jobs of one class with the same studies have
    /// the same access to every store.
    pub fn studies_of(&self, job: &StoreUser) -> Vec<String> {
        let is_read =
            |name: &&String| self.entitlement(job, &self.stores[*name]) >= Some(Access::Read);
        self.index.limited_stores.iter().filter(is_read).cloned().collect()
    }

    /// The first store that `text` names by its path, that the job finds empty, and whose own class
    /// is open to `owner`.
    pub fn missed_store(&self, text: &str, job: &StoreUser, owner: Owner) -> Option<&Store> {
        let ends_path = |it: char| it.is_ascii_whitespace() || "\"'`=:;,|&<>()$*".contains(it);
        let paths = text.split(ends_path).filter(|word| word.starts_with('/'));
        let is_missed = |store: &&Store| {
            let own = &self.classes[&store.class];
            own.is_inherited()
                && self.entitlement(job, store) == Some(Access::Hidden)
                && own.admits(owner)
        };
        // The search hashes each ancestor, so a very deep path would hold up slurmctld.
        let paths = paths.map(|path| PathBuf::from_iter(Path::new(path).components().take(32)));
        paths.filter_map(|path| Some(self.store_at(&path)?.1)).find(is_missed)
    }

    /// What the job's owner has to do, if the store is hidden from the job.
    pub fn way_to_see(&self, job: &StoreUser, store: &Store) -> Option<String> {
        if self.entitlement(job, store) != Some(Access::Hidden) {
            return None;
        }
        let StoreMembers { accounts, groups } = &store.members;
        if let Some(groups) = groups.as_ref().filter(|it| it.is_disjoint(job.groups)) {
            return Some(format!("you have to be in one of the groups {}", listed(groups)));
        }
        let reads = job.is_confined && job.class.is_some_and(|it| self.reads(it, &store.class));
        let class = (!reads && job.class != Some(&store.class)).then_some(&store.class);
        let account = accounts.iter().flatten().next().filter(|_| !store.members.admits(job));
        let class = class.map(|name| format!("--data-class={name}"));
        let options = class.into_iter().chain(account.map(|name| format!("--account={name}")));
        Some(match Vec::from_iter(options).join(" ") {
            // The job works in another study.
            options if options.is_empty() => "send the job's output there".into(),
            options => format!("submit it with {options}"),
        })
    }

    /// The Unix groups that decide which stores a job of this class can use.
    pub fn store_groups(&self, class: &ClassName) -> BTreeSet<&str> {
        let stores = self.limited_stores().filter(|store| self.reads(class, &store.class));
        stores.flat_map(|store| store.members.groups.iter().flatten()).map(String::as_str).collect()
    }

    fn limited_stores(&self) -> impl Iterator<Item = &Store> {
        self.index.limited_stores.iter().filter_map(|name| self.stores.get(name))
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

    /// The access that the store's own rules give, whatever else the job can read.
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

    fn secrets_read_by(&self, job: &StoreUser) -> Secrets<'_> {
        let is_read = |store: &&Store| {
            self.is_enforced_on(job, store) && self.entitlement(job, store) >= Some(Access::Read)
        };
        self.limited_stores().filter(is_read).map(readers).collect()
    }

    /// The entitlement, cut to reading if the job could copy one of `secrets` into the store, and
    /// so show it to somebody who may not read that secret.
    fn without_leaks(&self, job: &StoreUser, store: &Store, secrets: &Secrets) -> Option<Access> {
        let leaks = || secrets.iter().any(|&secret| !self.are_among(readers(store), secret));
        match self.entitlement(job, store)? {
            Access::Write if leaks() => Some(Access::Read),
            access => Some(access),
        }
    }

    /// Whether all of the first readers are among the second.
    fn are_among(&self, (class, members): Readers, (outer_class, outer): Readers) -> bool {
        let reads_both = |reader| !self.reads(reader, class) || self.reads(reader, outer_class);
        members.is_within(outer) && (class == outer_class || self.classes.keys().all(reads_both))
    }
}

fn readers(store: &Store) -> Readers<'_> {
    (&store.class, &store.members)
}
