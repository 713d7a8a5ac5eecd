//! Finds the policy's stores on this host, and opens one.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sguard_confine::stores::{Finder, is_filled};
use sguard_policy::{Policy, Store};
use sguard_state::status;
use sguard_types::text::{listed, quoted};

use crate::Tree;
use crate::records::StoreRecords;

/// The store with that name, in any letter case, and its name as the policy has it.
pub fn named<'p>(policy: &'p Policy, name: &str) -> Result<(&'p str, &'p Store)> {
    let found = policy.stores.get_key_value(&name.to_lowercase());
    found.map(|(name, store)| (name.as_str(), store)).with_context(|| {
        format!(
            "there is no store {}; the policy has: {}",
            quoted(name),
            listed(policy.stores.keys())
        )
    })
}

/// A store whose directory this process can see.
pub(crate) struct Located<'p> {
    pub name: &'p str,
    pub config: &'p Store,
    /// The directory, with symlinks resolved.
    pub real: PathBuf,
}

impl<'p> Located<'p> {
    fn at(dir: &Path, name: &'p str, config: &'p Store) -> Option<Self> {
        Some(Self { name, config, real: dir.canonicalize().ok()? })
    }
}

/// `dir` is `Store::location` for root. Within a job, a store appears at its `path`.
pub(crate) fn locate_all(policy: &Policy, dir: fn(&Store) -> &Path) -> Vec<Located<'_>> {
    policy.stores.iter().filter_map(|(name, it)| Located::at(dir(it), name, it)).collect()
}

/// The closed stores whose `path` is only an empty directory for this process.
pub(crate) fn hidden(policy: &Policy) -> Vec<Located<'_>> {
    let job = status::own().ok().flatten();
    let shown = job.map(|it| [it.writable, it.read_only].concat()).unwrap_or_default();
    // No other store is touched, as its file server may hang.
    let closed = policy.stores.iter().filter(|(_, it)| !it.is_open() && !shown.contains(&it.path));
    let found = closed.filter_map(|(name, config)| Located::at(&config.path, name, config));
    found.filter(|it| !is_filled(&it.real)).collect()
}

/// The innermost store that contains `real`, a path without symlinks.
pub(crate) fn containing<'s>(stores: &'s [Located<'s>], real: &Path) -> Option<&'s Located<'s>> {
    stores.iter().filter(|it| real.starts_with(&it.real)).max_by_key(|it| &it.real)
}

/// A store that is open with root's rights.
pub struct OpenStore<'p> {
    pub name: &'p str,
    pub config: &'p Store,
    /// The store's files, without those of the stores within it.
    pub tree: Tree,
    pub(crate) records: StoreRecords,
}

impl<'p> OpenStore<'p> {
    pub fn open(policy: &'p Policy, name: &str) -> Result<Self> {
        let (name, config) = named(policy, name)?;
        let is_inner = |(_, it): &(_, &Store)| it.location().starts_with(config.location());
        let inner = Vec::from_iter(policy.stores.iter().filter(is_inner));
        let finder = Finder::new(inner.iter().map(|(_, store)| *store))?;
        let mut tree = Tree::open(&finder.find(name, config)?, None)?;
        // A missing inner store may have been renamed, and its files would pass for this store's.
        inner.iter().try_for_each(|(name, store)| finder.find(name, store).map(drop))?;
        tree.exclude(locate_all(policy, Store::location).iter().map(|it| &it.real));
        Ok(Self { name, config, tree, records: StoreRecords::open(&policy.data.path, name)? })
    }

    /// Keeps out every other ingest and expiry, until the file is dropped.
    pub(crate) fn lock(&self) -> Result<File> {
        self.records.try_lock("files", &format!("store {}", quoted(self.name)))
    }
}
