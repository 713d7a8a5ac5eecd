//! The state of a store on this host.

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

/// Which processes a survey looks for. Looking means reading all of /proc.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Scan {
    None,
    /// Those that use the store's `path`, and so would keep their access after a move.
    Path,
    /// Users' processes, outside entitled jobs, that have kept their access to the `source`.
    Source,
}

#[derive(Serialize, Deserialize)]
pub struct Survey {
    /// The store's `path` without symlinks, if it exists.
    pub path: Option<PathBuf>,
    /// Whether `path` holds files.
    pub is_filled: bool,
    /// Whether the data is a file system that is mounted at `path`.
    pub is_mount: bool,
    pub has_source: bool,
    /// Set if the file system that should hold the store is not mounted.
    pub mount_problem: Option<String>,
    /// The paths at which users reach the store outside jobs.
    pub exposures: Vec<PathBuf>,
    /// What the [`Scan`] has found.
    pub processes: Vec<Found>,
    /// Why a user could put a directory of their own in place of `path`, or of the source's parent.
    pub replaceable: Vec<String>,
}

impl Survey {
    pub fn of(store: &Store, scan: Scan) -> Result<Self> {
        let finder = Finder::new([store])?;
        // Opening the parent makes NFS ask its server, so that a rename by another host shows.
        let _ = store.path.parent().map(fs::read_dir);
        let path = if_present(resolve(&store.path))?;
        let source =
            store.source.as_deref().map(|it| if_present(resolve(it))).transpose()?.flatten();
        let mounts = Mounts::read()?;
        let is_mount = |path: &Path| {
            let holds_the_data = |source: &Path| {
                (mounts.is_mounted(source) || is_filled(source)) && !is_same_dir(path, source)
            };
            // An empty file system at `path` may be a placeholder for a store that is closed.
            mounts.is_mounted(path)
                && (is_filled(path) || !source.as_deref().is_some_and(holds_the_data))
        };
        let dirs = [path.as_deref(), source.as_deref().and_then(Path::parent)];
        let replaceable = (dirs.into_iter().flatten().filter(|dir| !is_behind_root(dir)))
            .filter_map(|dir| Some(check_trusted(dir, None).err()?.to_string()));
        Ok(Self {
            replaceable: replaceable.collect(),
            is_filled: is_filled(&store.path),
            is_mount: path.as_deref().is_some_and(is_mount),
            has_source: source.is_some(),
            mount_problem: finder.check_mounted(store).err().map(|cause| cause.to_string()),
            exposures: finder.exposures(store)?,
            processes: match (scan, &path, &source) {
                (Scan::Path, Some(path), _) => processes::using(path)?,
                (Scan::Source, _, Some(source)) => processes::with_access_to(source, &mounts)?,
                _ => Vec::new(),
            },
            path,
        })
    }
}

pub fn is_same_dir(one: &Path, other: &Path) -> bool {
    let identity = |dir: &Path| dir.metadata().ok().map(|it| (it.dev(), it.ino()));
    identity(one).is_some() && identity(one) == identity(other)
}
