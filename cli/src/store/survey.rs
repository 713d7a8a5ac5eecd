//! How a store lies on this host.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use sguard_confine::stores::{Finder, is_behind_root, is_filled, resolve};
use sguard_policy::Store;
use sguard_state::files::check_trusted;
use sguard_sys::fs::if_present;
use sguard_sys::mount_table::Mounts;

use super::processes::{self, Found};

#[derive(Serialize, Deserialize)]
pub struct Survey {
    /// The store's `path` without symlinks, if it is there.
    pub path: Option<PathBuf>,
    pub is_filled: bool,
    /// The data is a file system that is mounted at `path`.
    pub is_mount: bool,
    pub has_source: bool,
    /// Why what lies here may not be the store.
    pub unmounted: Option<String>,
    /// Where users reach it outside jobs.
    pub exposures: Vec<PathBuf>,
    /// Those that work in `path`, and so would keep their access after a move.
    pub in_path: Vec<Found>,
    /// Those of users that have kept their access to the source, outside entitled jobs.
    pub in_source: Vec<Found>,
    /// Why a user could put a directory of their own in place of `path`, or of the source's parent.
    pub swappable: Vec<String>,
}

impl Survey {
    pub fn of(store: &Store) -> Result<Self> {
        let finder = Finder::new([store])?;
        // Opening the directory has NFS ask its server, which may have seen the rename.
        let _ = store.path.parent().map(fs::read_dir);
        let path = if_present(resolve(&store.path))?;
        let source =
            store.source.as_deref().map(|it| if_present(resolve(it))).transpose()?.flatten();
        let mounts = Mounts::read()?;
        let is_mount = |path: &Path| {
            let is_apart = |source: &Path| {
                (mounts.is_mounted(source) || is_filled(source)) && !is_same(path, source)
            };
            // An empty file system may stand in for a store that is closed.
            mounts.is_mounted(path) && (is_filled(path) || !source.as_deref().is_some_and(is_apart))
        };
        let places = [path.as_deref(), source.as_deref().and_then(Path::parent)];
        let swappable = (places.into_iter().flatten().filter(|dir| !is_behind_root(dir)))
            .filter_map(|dir| Some(check_trusted(dir, None).err()?.to_string()));
        Ok(Self {
            swappable: swappable.collect(),
            is_filled: is_filled(&store.path),
            is_mount: path.as_deref().is_some_and(is_mount),
            has_source: source.is_some(),
            unmounted: finder.check_mounted(store).err().map(|cause| cause.to_string()),
            exposures: finder.exposures(store)?,
            in_path: path.as_deref().map_or(Ok(Vec::new()), processes::working_in)?,
            in_source: (source.as_deref())
                .map_or(Ok(Vec::new()), |it| processes::with_access_to(it, &mounts))?,
            path,
        })
    }
}

pub fn is_same(one: &Path, other: &Path) -> bool {
    let identity = |dir: &Path| dir.metadata().ok().map(|it| (it.dev(), it.ino()));
    identity(one).is_some() && identity(one) == identity(other)
}
