//! Hides a store from a job without asking the store's file system. A job must neither wait nor
//! fail for a store that it may not use.
//!
//! It goes by the mount table, and by what the daemon saw while the store still answered.

use std::collections::BTreeMap;
use std::io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use sguard_policy::{Policy, Store};
use sguard_state::files::Replace;
use sguard_state::{format, paths};
use sguard_sys::dir_check;
use sguard_sys::mount_table::Mounts;

use super::finder::admits_only_root;
use super::{Finder, is_filled};

/// By the stores' locations in the policy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KnownStores {
    stores: BTreeMap<PathBuf, Known>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Known {
    /// `None` if the store has not answered since the boot.
    seen: Option<Seen>,
    state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum State {
    Answers,
    Broken,
    /// It can appear at any moment.
    Absent,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Seen {
    /// The location without symlinks.
    real: PathBuf,
    /// The paths at which users can reach the store outside jobs.
    exposures: Vec<PathBuf>,
    /// The store's mount point, if nothing but secret stores lies under it.
    own_mount: Option<PathBuf>,
}

/// A path that shows a part of a hidden store.
pub(super) struct Shown {
    pub path: PathBuf,
    /// Users can reach it, and not only through a store that is mounted for their job.
    pub is_exposed: bool,
}

impl KnownStores {
    /// Empty if the daemon has stored nothing.
    pub fn read() -> Self {
        format::KNOWN_STORES.read(paths::KNOWN_STORES).ok().flatten().unwrap_or_default()
    }

    pub fn save(&self) -> io::Result<()> {
        format::KNOWN_STORES.write(paths::KNOWN_STORES, self, Replace::default())
    }

    /// Notes what `finder` shows of the secret stores. It has looked only at those that `is_due`.
    pub fn renewed(
        &self,
        policy: &Policy,
        is_due: impl Fn(&Store) -> bool,
        finder: &Finder,
    ) -> Self {
        let secrets = Vec::from_iter(policy.stores.values().filter(|it| policy.is_secret(it)));
        let mut own_mounts = BTreeMap::new();
        let mut see = |store: &Store| -> io::Result<Seen> {
            let exposures = finder.exposures(store)?;
            let real = match store.location().canonicalize() {
                // The file server closes the way to root.
                Err(error) if error.kind() == PermissionDenied => store.location().into(),
                real => real?,
            };
            let is_needed = !exposures.is_empty() && finder.mounts.is_remote(&real);
            let point = finder.mounts.holding(&real).filter(|_| is_needed).map(|it| it.0.clone());
            let own_mount = point.filter(|point| {
                *own_mounts.entry(point.clone()).or_insert_with(|| holds_only(point, &secrets))
            });
            Ok(Seen { real, exposures, own_mount })
        };
        let known = secrets.iter().map(|store| {
            let before = self.of(store).and_then(|it| it.seen.clone());
            let (state, seen) = match is_due(store).then(|| see(store)) {
                Some(Ok(seen)) => (State::Answers, Some(seen)),
                Some(Err(error)) if !matches!(error.kind(), NotFound | NotADirectory) => {
                    (State::Broken, before)
                }
                _ => (State::Absent, before),
            };
            (store.location().into(), Known { state, seen })
        });
        Self { stores: known.collect() }
    }

    fn of(&self, store: &Store) -> Option<&Known> {
        self.stores.get(store.location())
    }

    /// Whether the store can be hidden as well without a look at it. `used` are the directories of
    /// the job's stores. What the daemon saw is current only while it `is_watched`.
    pub(super) fn suffice(
        &self,
        store: &Store,
        mounts: &Mounts,
        used: &[PathBuf],
        is_watched: bool,
    ) -> bool {
        let is_closed = |real: &Path| {
            store.source.is_some()
                && !used.iter().any(|dir| real.starts_with(dir))
                && mounts.second_paths(real).is_empty()
        };
        let (location, known) = (store.location(), self.of(store).filter(|_| is_watched));
        match known {
            Some(Known { state: State::Broken, .. }) => true,
            Some(Known { state: State::Answers, seen: Some(seen) })
                if seen.exposures.is_empty() && is_closed(&seen.real) =>
            {
                true
            }
            _ if mounts.awaits_automount(location) => {
                is_behind_local_root(location, mounts) && is_closed(location)
            }
            // A mount point can be covered, whatever it shows.
            _ => {
                store.source.is_none()
                    && mounts.is_mounted(location)
                    && self.paths(store, mounts, used).is_ok()
            }
        }
    }

    fn real<'s>(&'s self, store: &'s Store) -> &'s Path {
        self.of(store).and_then(|it| it.seen.as_ref()).map_or(store.location(), |it| &it.real)
    }

    /// Fails if the node cannot hide the store while the store does not answer.
    pub fn check_hidden(&self, store: &Store, finder: &Finder) -> Result<()> {
        self.paths(store, &finder.mounts, &[]).map(drop)
    }

    /// The paths that show the store, each of which can be covered without a look into it.
    pub(super) fn paths(
        &self,
        store: &Store,
        mounts: &Mounts,
        used: &[PathBuf],
    ) -> Result<Vec<Shown>> {
        let (seen, real) = (self.of(store).and_then(|it| it.seen.as_ref()), self.real(store));
        // A symlink on the store's file system could lead anywhere.
        if seen.is_none() && !mounts.is_mounted(real) && !is_behind_local_root(real, mounts) {
            bail!("it has not answered since the boot, so the node cannot tell where it lies");
        }
        let exposures = seen.map_or(&[][..], |it| &it.exposures);
        let is_exposed = |path: &PathBuf| match seen {
            Some(_) if path == real => exposures.contains(path),
            _ => !is_behind_local_root(path, mounts),
        };
        let mut paths = mounts.second_paths(real);
        paths.extend(exposures.iter().cloned().chain([real.into()]));
        let is_in_use = |path: &PathBuf| {
            mounts.is_mounted(path) || dir_check::is_plainly_local(path, mounts) && is_filled(path)
        };
        paths.extend(Some(store.path.clone()).filter(is_in_use));

        let mut shown = Vec::new();
        for path in paths {
            let is_exposed = is_exposed(&path);
            if !is_exposed && !used.iter().any(|dir| path.starts_with(dir)) {
                continue;
            }
            // A store that the job uses would be mounted over the cover, and could show this one.
            let own_mount = seen.and_then(|it| it.own_mount.as_ref()).filter(|point| {
                path.starts_with(point) && !used.iter().any(|dir| dir.starts_with(point))
            });
            let places = [&path].into_iter().chain(own_mount);
            let Some(place) = places.into_iter().find(|it| can_cover(it, mounts)) else {
                bail!(
                    "{} does not answer, and shares its file system with other data",
                    path.display()
                );
            };
            shown.push(Shown { path: place.clone(), is_exposed });
        }
        Ok(shown)
    }
}

/// Whether the kernel can find `path` without the file system that it shows.
fn can_cover(path: &Path, mounts: &Mounts) -> bool {
    let parent_answers = || {
        let parent =
            Vec::from_iter(path.parent().filter(|it| mounts.is_remote(it)).map(Into::into));
        dir_check::failures(parent, mounts, dir_check::Check::Answers).is_ok_and(|it| it.is_empty())
    };
    !mounts.is_remote(path) || mounts.is_mounted(path) && parent_answers()
}

/// Whether only root can enter some directory above `path`, before any symlink or file server.
fn is_behind_local_root(path: &Path, mounts: &Mounts) -> bool {
    let from_the_top = Vec::from_iter(path.ancestors().skip(1)).into_iter().rev();
    let local = from_the_top.take_while(|dir| !mounts.is_remote(dir));
    let mut dirs = local.map_while(|dir| dir.symlink_metadata().ok().filter(|it| it.is_dir()));
    dirs.any(|it| admits_only_root(&it))
}

/// Whether each entry of `dir` is one of `stores`, or a directory that holds only those.
fn holds_only(dir: &Path, stores: &[&Store]) -> bool {
    let leads_to_one = stores.iter().any(|it| it.location().starts_with(dir));
    let is_own = |entry: io::Result<fs::DirEntry>| {
        entry.is_ok_and(|it| it.file_name() == "lost+found" || holds_only(&it.path(), stores))
    };
    stores.iter().any(|it| it.location() == dir)
        || leads_to_one && dir.read_dir().is_ok_and(|mut entries| entries.all(is_own))
}
