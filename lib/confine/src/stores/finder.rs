//! Where a store lies on this host.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::io;
use std::io::ErrorKind::{InvalidInput, NotADirectory, NotFound, PermissionDenied};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use sguard_policy::Store;
use sguard_state::paths::CLOSED_NOTICE;
use sguard_sys::dir_check::{self, Failures};
use sguard_sys::fs::{failed, if_present};
use sguard_sys::mount_table::{self, Mounts};
use sguard_types::text::quoted;

/// Finds stores in this node's mounts. It first looks at each store with a time limit, so that a
/// file server that hangs fails only its own stores. That look also triggers automounts, which a
/// confined job could not do later.
pub struct Finder {
    pub(super) mounts: Mounts,
    expected: BTreeSet<PathBuf>,
    failures: Failures,
}

impl Finder {
    pub fn new<'p>(stores: impl IntoIterator<Item = &'p Store>) -> Result<Self> {
        let (mounts, expected) = (Mounts::read()?, mount_table::expected()?);
        let mut finder = Self { mounts, expected, failures: Failures::new() };
        finder.add(stores).map(|()| finder)
    }

    /// Looks at further stores.
    pub(super) fn add<'p>(&mut self, stores: impl IntoIterator<Item = &'p Store>) -> Result<()> {
        let dirs = stores.into_iter().flat_map(|it| it.source.iter().chain([&it.path]));
        let dirs = Vec::from_iter(dirs.cloned());
        let may_automount = !dirs.is_empty() && self.mounts.has_automounts();
        self.failures.extend(dir_check::failures(dirs, &self.mounts, dir_check::Check::Answers)?);
        if may_automount {
            self.mounts = Mounts::read()?;
        }
        Ok(())
    }

    /// Fails if a file system of the store hangs or is broken.
    pub fn check_answers(&self, store: &Store) -> io::Result<()> {
        let mut dirs = store.source.iter().chain([&store.path]);
        let Some((dir, error)) = dirs.find_map(|dir| self.failures.get_key_value(dir)) else {
            return Ok(());
        };
        Err(io::Error::new(error.kind(), format!("{} does not work: {error}", dir.display())))
    }

    /// The store's directory without symlinks, or why it cannot be used.
    pub fn find(&self, name: &str, store: &Store) -> Result<PathBuf> {
        let missing = |cause| anyhow!("store {} is missing or not mounted: {cause}", quoted(name));
        self.check_answers(store).map_err(|cause| anyhow!("store {}: {cause}", quoted(name)))?;
        self.check_mounted(store).map_err(missing)?;
        match resolve(store.location()) {
            Err(cause) if store.source.is_some() && cause.kind() == NotFound => {
                let close = Store::close_command(name);
                Err(missing(anyhow!("{cause}; if it has yet to be moved there, run {close}")))
            }
            resolved => resolved.map_err(|cause| missing(cause.into())),
        }
    }

    /// Fails if a file system that the store should lie on is not there.
    pub fn check_mounted(&self, store: &Store) -> Result<()> {
        self.check_answers(store)?;
        let expected = store.location().ancestors().filter(|dir| self.expected.contains(*dir));
        for point in expected.chain(store.mount_point.as_deref()) {
            let is_mounted = point.canonicalize().is_ok_and(|real| self.mounts.is_mounted(&real));
            ensure!(is_mounted, "nothing is mounted at {}", point.display());
        }
        Ok(())
    }

    /// Fails if a user outside any job can reach a part of the store.
    pub fn check_closed(&self, name: &str, store: &Store) -> Result<()> {
        let Some(path) = self.exposures(store)?.into_iter().next() else { return Ok(()) };
        let (name, path, close) = (quoted(name), path.display(), Store::close_command(name));
        bail!("store {name} is open outside jobs at {path}, until an admin runs {close}")
    }

    /// Every path that shows a part of the store to a user outside any job.
    pub fn exposures(&self, store: &Store) -> io::Result<Vec<PathBuf>> {
        Ok(self.paths(store)?.into_iter().filter(|path| !is_behind_root(path)).collect())
    }

    /// Every path that shows a part of the store. Empty if this host does not have the store.
    pub(super) fn paths(&self, store: &Store) -> io::Result<Vec<PathBuf>> {
        self.check_answers(store)?;
        let mut paths = Vec::new();
        // Whoever owns a symlink on the way, the data is where it leads.
        match store.location().canonicalize() {
            Ok(real) => paths.extend(self.mounts.second_paths(&real).into_iter().chain([real])),
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => {}
            Err(_) if is_behind_root(store.location()) => {}
            Err(error) => return Err(failed("find", store.location())(error)),
        }
        // A closed store's `path` is normally empty, and then need not be covered, which saves an
        // ordinary job a namespace.
        let mount_point = store.source.as_ref().and_then(|_| store.path.canonicalize().ok());
        paths.extend(mount_point.filter(|dir| is_filled(dir)));
        Ok(paths)
    }
}

/// Follows only root's symlinks: a user's could make a home directory pass for a store.
pub fn resolve(dir: &Path) -> io::Result<PathBuf> {
    let real = dir.canonicalize().map_err(failed("find", dir))?;
    for part in dir.ancestors().filter(|_| real != dir) {
        let metadata = if_present(part.symlink_metadata()).map_err(failed("inspect", part))?;
        if metadata.is_some_and(|it| it.is_symlink() && it.uid() != 0) {
            let message = format!("{} is a symlink that root does not own", part.display());
            return Err(io::Error::new(InvalidInput, message));
        }
    }
    if real.is_dir() { Ok(real) } else { Err(failed("use", dir)(NotADirectory)) }
}

/// Whether a directory has entries, other than the notice at a closed store's `path`. True for one
/// that the file server does not let root list.
pub fn is_filled(dir: &Path) -> bool {
    match dir.read_dir() {
        Ok(mut all) => all.any(|entry| !entry.is_ok_and(|it| it.file_name() == CLOSED_NOTICE)),
        Err(error) => error.kind() == PermissionDenied && rustix::process::geteuid().is_root(),
    }
}

/// Whether some directory above `path` can be entered only by root.
pub fn is_behind_root(path: &Path) -> bool {
    path.ancestors().skip(1).any(|dir| dir.metadata().is_ok_and(|it| admits_only_root(&it)))
}

pub(super) fn admits_only_root(dir: &Metadata) -> bool {
    dir.uid() == 0 && dir.mode() & 0o011 == 0
}
