//! Where a store lies on this host.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;
use std::{io, thread};

use sguard_policy::Store;
use sguard_sys::fs::{failed, if_present};
use sguard_sys::mount_table::{self, Mounts};
use sguard_types::text::quoted;

const TIMEOUT: Duration = Duration::from_secs(20);

/// Why a job cannot have a store.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("store {} is missing or not mounted: {cause}{}", quoted(.name), move_hint(.name, *.may_be_unmoved))]
    Missing { name: String, cause: io::Error, may_be_unmoved: bool },
    #[error("store {} is open outside jobs at {}, until an admin runs {}", quoted(.name), .path.display(), Store::close_command(.name))]
    Open { name: String, path: PathBuf },
    #[error("nothing is mounted at {}", .0.display())]
    NotMounted(PathBuf),
    #[error("{} does not answer", .0.display())]
    Hung(PathBuf),
    #[error("{} is a symlink that root does not own", .0.display())]
    UsersSymlink(PathBuf),
}

sguard_sys::into_io_error!(StoreError);

fn move_hint(name: &str, may_be_unmoved: bool) -> String {
    let hint = format!("; if it has yet to be moved there, run {}", Store::close_command(name));
    if may_be_unmoved { hint } else { String::new() }
}

/// Finds stores in this node's mounts, which are read after each store's automount has been
/// triggered.
pub struct Finder {
    mounts: Mounts,
    expected: BTreeSet<PathBuf>,
}

impl Finder {
    pub fn new<'p>(stores: impl IntoIterator<Item = &'p Store>) -> io::Result<Self> {
        trigger_automounts(stores.into_iter().map(|store| store.location().to_owned()).collect())?;
        Ok(Self {
            mounts: Mounts::read()?,
            expected: mount_table::expected()?.into_iter().collect(),
        })
    }

    /// The store's directory without symlinks, or why it cannot be used.
    pub fn find(&self, name: &str, store: &Store) -> io::Result<PathBuf> {
        let found = self.check_mounted(store).and_then(|()| resolve(store.location()));
        found.map_err(|cause| {
            let may_be_unmoved = store.source.is_some() && cause.kind() == io::ErrorKind::NotFound;
            StoreError::Missing { name: name.into(), cause, may_be_unmoved }.into()
        })
    }

    /// Fails if a file system that the store should lie on is not there.
    pub fn check_mounted(&self, store: &Store) -> io::Result<()> {
        let mut points = (store.location().ancestors())
            .filter(|dir| self.expected.contains(*dir))
            .chain(store.mount_point.as_deref());
        let is_mounted =
            |point: &Path| point.canonicalize().is_ok_and(|point| self.mounts.is_mounted(&point));
        match points.find(|point| !is_mounted(point)) {
            Some(point) => Err(StoreError::NotMounted(point.into()).into()),
            None => Ok(()),
        }
    }

    /// Fails if a user outside any job can reach a part of the store.
    pub(super) fn check_closed(&self, name: &str, store: &Store) -> io::Result<()> {
        match self.exposures(store)?.first() {
            Some(path) => Err(StoreError::Open { name: name.into(), path: path.clone() }.into()),
            None => Ok(()),
        }
    }

    /// Every path that shows a part of the store to a user outside any job.
    pub fn exposures(&self, store: &Store) -> io::Result<Vec<PathBuf>> {
        let mut paths = self.paths(store)?;
        paths.retain(|path| !is_behind_root(path));
        Ok(paths)
    }

    /// Every path that shows a part of the store. Empty if this host does not have the store.
    pub(super) fn paths(&self, store: &Store) -> io::Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        // Whoever owns a symlink on the way, the data is where it leads.
        match store.location().canonicalize() {
            Ok(real) => paths.extend(self.mounts.second_paths(&real).into_iter().chain([real])),
            Err(error) if is_absence(&error) || is_behind_root(store.location()) => {}
            Err(error) => return Err(failed("find", store.location())(error)),
        }
        // A closed store's `path` is normally empty, and then need not be covered, which saves an
        // ordinary job a namespace.
        paths.extend(
            store
                .source
                .as_ref()
                .and_then(|_| store.path.canonicalize().ok())
                .filter(|it| is_filled(it)),
        );
        Ok(paths)
    }
}

/// Triggers automounts, which a confined job could not do later. It also finds a file server that
/// hangs, before that can hold up the prolog until Slurm drains the node.
pub(crate) fn trigger_automounts(dirs: Vec<PathBuf>) -> io::Result<()> {
    let (begun, progress) = channel();
    let touch = move || {
        for dir in dirs {
            let inside = dir.join(".");
            let _ = (begun.send(dir), inside.metadata());
        }
    };
    thread::Builder::new().spawn(touch)?;
    let mut last = PathBuf::new();
    loop {
        last = match progress.recv_timeout(TIMEOUT) {
            Ok(dir) => dir,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
            Err(_) => return Err(StoreError::Hung(last).into()),
        };
    }
}

/// Follows only root's symlinks: a user's could make a home directory pass for a store.
pub fn resolve(dir: &Path) -> io::Result<PathBuf> {
    let real = dir.canonicalize().map_err(failed("find", dir))?;
    for part in dir.ancestors().filter(|_| real != dir) {
        let metadata = if_present(part.symlink_metadata()).map_err(failed("inspect", part))?;
        if metadata.is_some_and(|it| it.is_symlink() && it.uid() != 0) {
            return Err(StoreError::UsersSymlink(part.into()).into());
        }
    }
    match real.is_dir() {
        true => Ok(real),
        false => Err(failed("use", dir)(io::ErrorKind::NotADirectory)),
    }
}

/// Whether a directory has entries. One that the file server does not let root list counts as
/// having some.
pub fn is_filled(dir: &Path) -> bool {
    match dir.read_dir() {
        Ok(mut all) => all.next().is_some(),
        Err(error) => {
            error.kind() == io::ErrorKind::PermissionDenied && rustix::process::geteuid().is_root()
        }
    }
}

fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

/// Whether some directory above `path` can be entered only by root.
pub fn is_behind_root(path: &Path) -> bool {
    let is_roots =
        |dir: &Path| dir.metadata().is_ok_and(|it| it.uid() == 0 && it.mode() & 0o011 == 0);
    path.ancestors().skip(1).any(is_roots)
}
