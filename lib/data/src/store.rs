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

use crate::real_paths::real_paths;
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
    let real = real_paths(&Vec::from_iter(policy.stores.values().map(dir)));
    let stores = policy.stores.iter().zip(real);
    stores
        .filter_map(|((name, config), real)| Some(Located { name, config, real: real? }))
        .collect()
}

/// The closed stores above or below `input` whose files this process cannot see at their `path`.
pub(crate) fn hidden<'p>(policy: &'p Policy, input: &Input) -> io::Result<Vec<Located<'p>>> {
    let (typed, real) = (std::path::absolute(&*input.typed)?, input.real());
    let closed = Vec::from_iter(policy.stores.iter().filter(|(_, it)| !it.is_open()));
    // A symlink can lead to a store. A file server's mount is not touched, as that could hang.
    let split = |store: &'p Store| match (&store.source, store.path.parent()) {
        (None, Some(parent)) => (parent, store.path.file_name()),
        _ => (store.path.as_path(), None),
    };
    let resolved = real_paths(&Vec::from_iter(closed.iter().map(|(_, it)| split(it).0)));
    let near = closed.into_iter().zip(resolved).filter_map(|((name, store), mut dir)| {
        dir.iter_mut().for_each(|dir| dir.extend(split(store).1));
        let is_near = overlap(&store.path, &typed) || dir.is_some_and(|dir| overlap(&dir, &real));
        is_near.then_some((name, store))
    });
    let found = near.filter_map(|(name, config)| Located::at(&config.path, name, config));
    Ok(found.filter(|it| !is_visible(it)).collect())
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
