//! A store as a steward's command finds it on this host.

use std::io;
use std::path::PathBuf;

use sguard_confine::stores::Finder;
use sguard_policy::{Policy, Store};
use sguard_types::text::{listed, quoted};

use crate::Tree;
use crate::shelf::Shelf;

/// A store with its name, and where it lies once symlinks are followed.
pub type Located<'p> = (&'p str, &'p Store, PathBuf);

pub struct Place<'p> {
    pub name: &'p str,
    pub store: &'p Store,
    /// It leaves out the stores within it.
    pub tree: Tree,
    pub(crate) shelf: Shelf,
}

impl<'p> Place<'p> {
    pub fn named(policy: &'p Policy, typed: &str) -> io::Result<(&'p str, &'p Store)> {
        let unknown = || {
            let known = listed(policy.stores.keys());
            io::Error::other(format!(
                "there is no store {}; the policy has: {known}",
                quoted(typed)
            ))
        };
        let (name, store) =
            policy.stores.get_key_value(&typed.to_lowercase()).ok_or_else(unknown)?;
        Ok((name, store))
    }

    pub fn open(policy: &'p Policy, name: &str) -> io::Result<Self> {
        let (name, store) = Self::named(policy, name)?;
        let is_inner = |(_, it): &(_, &Store)| it.location().starts_with(store.location());
        let inner = Vec::from_iter(policy.stores.iter().filter(is_inner));
        let finder = Finder::new(inner.iter().map(|(_, store)| *store))?;
        let mut tree = Tree::open(&finder.find(name, store)?, None)?;
        // One that is missing may have been renamed, and its files would pass for this store's.
        inner.iter().try_for_each(|(name, store)| finder.find(name, store).map(drop))?;
        tree.leave_out(Self::all(policy).iter().map(|(.., real)| real.as_path()));
        Ok(Self { name, store, tree, shelf: Shelf::open(&policy.data.path, name)? })
    }

    /// Those that this process can see.
    pub fn all(policy: &'p Policy) -> Vec<Located<'p>> {
        let found = |(name, store): (&'p String, &'p Store)| {
            Some((name.as_str(), store, store.location().canonicalize().ok()?))
        };
        policy.stores.iter().filter_map(found).collect()
    }

    /// Keeps out every other ingest and expiry.
    pub(crate) fn lock(&self) -> io::Result<std::fs::File> {
        let named =
            |error: io::Error| io::Error::other(format!("store {}: {error}", quoted(self.name)));
        self.shelf.lock("files").map_err(named)
    }
}
