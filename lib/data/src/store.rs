//! Finds the policy's stores on this host, and opens one.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use sguard_confine::stores::{Finder, is_filled};
use sguard_policy::{Policy, Store};
use sguard_state::status;
use sguard_sys::mount_table::Mounts;
use sguard_types::text::{listed, quoted};

use crate::real_paths::{Access, RealPath, real_paths};
use crate::records::StoreRecords;
use crate::{Input, Tree};

/// The store with that name, in any letter case, and its name as the policy has it.
pub fn named<'p>(policy: &'p Policy, name: &str) -> Result<(&'p str, &'p Store)> {
    let Some((name, store)) = policy.stores.get_key_value(&name.to_lowercase()) else {
        let known = listed(policy.stores.keys());
        bail!("there is no store {}; the policy has: {known}", quoted(name));
    };
    Ok((name, store))
}

/// A store whose directory this process can see, or whose file system does not answer.
pub(crate) struct Located<'p> {
    pub name: &'p str,
    pub config: &'p Store,
    /// The directory, with symlinks resolved as far as `access` says.
    pub real: PathBuf,
    pub access: Access,
}

impl Located<'_> {
    /// Fails if the store could lie anywhere, so that no path is sure to be outside it.
    pub fn require_resolved(&self) -> Result<()> {
        let Access::Unresolved(cause) = &self.access else { return Ok(()) };
        bail!(
            "cannot tell which files belong to store {}, as {} does not work: {cause}; \
             repair that file system, or use another host",
            quoted(self.name),
            self.real.display()
        )
    }
}

/// Looks for each store at its `dir`.
pub(crate) fn locate<'p>(
    stores: impl IntoIterator<Item = (&'p str, &'p Store)>,
    dir: fn(&Store) -> &Path,
) -> io::Result<Vec<Located<'p>>> {
    let stores = Vec::from_iter(stores);
    let found = real_paths(&Vec::from_iter(stores.iter().map(|(_, store)| dir(store))))?;
    let located = stores.into_iter().zip(found).filter_map(|((name, config), found)| {
        found.map(|RealPath { path, access }| Located { name, config, real: path, access })
    });
    Ok(located.collect())
}

pub(crate) fn all(policy: &Policy) -> impl Iterator<Item = (&str, &Store)> {
    policy.stores.iter().map(|(name, store)| (name.as_str(), store))
}

/// Every store where root finds it. Fails if the place of a secret store is unknown, as its files
/// could then pass for any others.
pub(crate) fn locate_for_root(policy: &Policy) -> Result<Vec<Located<'_>>> {
    let stores = locate(all(policy), Store::location)?;
    let mut secret = stores.iter().filter(|it| policy.is_secret(it.config));
    secret.try_for_each(Located::require_resolved)?;
    Ok(stores)
}

/// Every store at its `path`, which is where it appears within a job.
pub(crate) fn locate_for_user(policy: &Policy) -> io::Result<Vec<Located<'_>>> {
    locate(all(policy), |store| &store.path)
}

/// The closed stores above or below `input` whose files this process cannot see at their `path`.
pub(crate) fn hidden<'p>(policy: &'p Policy, input: &Input) -> io::Result<Vec<Located<'p>>> {
    let (typed, real) = (std::path::absolute(&*input.typed)?, input.real());
    let closed = all(policy).filter(|(_, store)| !store.is_open());
    let mut near = Vec::new();
    for Located { name, config, real: mut store_dir, .. } in locate(closed, local_part)? {
        store_dir.extend(config.path.strip_prefix(local_part(config)).unwrap_or(Path::new("")));
        if overlap(&config.path, &typed) || overlap(&store_dir, &real) {
            near.push((name, config));
        }
    }
    let mut stores = locate(near, |store| &store.path)?;
    stores.retain(|it| it.access != Access::Works || !is_visible(it));
    Ok(stores)
}

/// The part of a closed store's `path` that needs no answer from the store's file server.
/// Without a `source`, the `path` itself is that server's mount.
fn local_part(store: &Store) -> &Path {
    match store.source {
        Some(_) => &store.path,
        None => store.path.parent().unwrap_or(&store.path),
    }
}

/// Whether a closed store's files are at its `path` for this process.
fn is_visible(Located { config, real, .. }: &Located) -> bool {
    let job = status::own().ok().flatten();
    if job.is_some_and(|it| [it.writable, it.read_only].concat().contains(&config.path)) {
        return true;
    }
    // Only a mount brings the files of a `source` here. Without one, any file is a stray one.
    let is_mounted = || Mounts::read().is_ok_and(|mounts| mounts.is_mounted(real));
    is_filled(real) && (config.source.is_none() || is_mounted())
}

/// Whether `typed` names the whole store, by its `path` or its `source`.
pub(crate) fn is_top(store: &Store, typed: &Path) -> bool {
    std::path::absolute(typed).is_ok_and(|full| full == store.path || full == store.location())
}

/// Whether one of the paths lies within the other.
pub(crate) fn overlap(one: &Path, other: &Path) -> bool {
    one.starts_with(other) || other.starts_with(one)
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
    /// Where all the stores were when this one was opened.
    pub(crate) located: Vec<Located<'p>>,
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
        let located = locate_for_root(policy)?;
        tree.exclude(located.iter().map(|it| &it.real));
        let records = StoreRecords::open(&policy.data.path, name)?;
        Ok(Self { name, config, tree, records, located })
    }

    /// Keeps out every other ingest and expiry, until the file is dropped.
    pub(crate) fn lock(&self) -> Result<File> {
        self.records.try_lock("files", &format!("store {}", quoted(self.name)))
    }
}

#[cfg(test)]
mod tests {
    use sguard_policy::PolicyText;

    use super::*;

    #[test]
    fn only_a_closed_store_above_or_below_an_input_is_looked_at() {
        let guard = tempfile::tempdir().unwrap();
        let dir = guard.path().canonicalize().unwrap();
        for folder in ["data/phi/stray", "data/phi2"] {
            std::fs::create_dir_all(dir.join(folder)).unwrap();
        }
        std::os::unix::fs::symlink("data", dir.join("link")).unwrap();
        let count = |store: &str, input: &str| {
            let text = format!(
                "version = 1\n[class.c]\npartitions = ['p']\n\
                 [store.trial]\nclass = 'c'\nsource = '/vault/trial'\npath = '{}'",
                dir.join(store).display()
            );
            let policy = PolicyText::new("site.toml", text).parse().unwrap();
            hidden(&policy, &Input::find(&dir.join(input), None).unwrap()).unwrap().len()
        };
        for input in ["data", "data/phi", "data/phi/stray", "link"] {
            assert_eq!(count("data/phi", input), 1, "{input}");
        }
        assert_eq!([count("link/phi", "link"), count("link/phi", "data")], [1, 1]);
        assert_eq!(count("data/phi", "data/phi2"), 0);
    }
}
