//! Where the stores lie on this node, and what has to be mounted or covered for a job.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;
use std::{io, thread};

use sguard_policy::text::quoted;
use sguard_policy::{Access, Mode, Policy, Store, Visitor};

use crate::files::{ensure_dir, failed, if_present};
use crate::mounts::{self, Mounts, rebase};
use crate::view::{Layer, Layers};

const PATIENCE: Duration = Duration::from_secs(20);

/// What the stores mean for one job.
#[derive(Debug, Default)]
pub struct Arrangement {
    pub layers: Layers,
    /// The stores that it may use, by the path that it knows them under.
    pub open: BTreeMap<PathBuf, Access>,
    /// One of them is hidden from other jobs.
    pub sees_secrets: bool,
}

/// This node's mounts, read after every store's automount has been set off.
pub struct Finder {
    mounts: Mounts,
    expected: BTreeSet<PathBuf>,
}

impl Finder {
    pub fn new<'p>(stores: impl IntoIterator<Item = &'p Store>) -> io::Result<Self> {
        wake(stores.into_iter().map(|store| store.location().to_owned()).collect())?;
        Ok(Self { mounts: Mounts::read()?, expected: mounts::expected()?.into_iter().collect() })
    }

    /// The store's directory without symlinks, or why it cannot be used.
    pub fn find(&self, name: &str, store: &Store) -> io::Result<PathBuf> {
        let find = || {
            let mut points = (store.location().ancestors())
                .filter(|dir| self.expected.contains(*dir))
                .chain(store.mount_point.as_deref());
            let is_mounted = |point: &Path| {
                point.canonicalize().is_ok_and(|point| self.mounts.is_mounted(&point))
            };
            if let Some(point) = points.find(|point| !is_mounted(point)) {
                return Err(io::Error::other(format!("nothing is mounted at {}", point.display())));
            }
            resolve(store.location())
        };
        find().map_err(|error| {
            io::Error::other(format!("store {} is missing or not mounted: {error}", quoted(name)))
        })
    }

    /// Every path that shows a part of the store to a user outside any job.
    pub fn exposures(&self, store: &Store) -> io::Result<Vec<PathBuf>> {
        let mut paths = self.paths(store)?;
        paths.retain(|path| !is_behind_root(path));
        Ok(paths)
    }

    fn paths(&self, store: &Store) -> io::Result<Vec<PathBuf>> {
        let real = match resolve(store.location()) {
            Ok(real) => real,
            Err(error) if is_absence(&error) => return Ok(Vec::new()),
            Err(error) => return Err(error),
        };
        let mut paths = self.mounts.second_paths(&real);
        paths.push(real);
        Ok(paths)
    }
}

/// `region` is that of the job's partition. A store of another region may be absent.
pub fn arrange(
    policy: &Policy,
    job: &Visitor,
    region: Option<&str>,
    is_root: bool,
) -> io::Result<Arrangement> {
    let stores = Vec::from_iter(policy.access(job));
    let mut arranged = Arrangement::default();
    if stores.is_empty() {
        return Ok(arranged);
    }
    let finder = Finder::new(stores.iter().map(|&(_, store, _)| store))?;
    let (mut moved, mut restricted) = (BTreeMap::new(), Vec::new());
    for &(name, store, access) in stores.iter().filter(|(.., access)| *access != Access::Hidden) {
        let real = match finder.find(name, store) {
            Err(_) if store.is_outside(region) || job.mode == Mode::Observe => continue,
            found => found?,
        };
        let mut place = real.clone();
        if store.source.is_some() {
            ensure_dir(&store.path, 0o755)?;
            place = resolve(&store.path)?;
            moved.insert(real.clone(), place.clone());
        }
        if job.is_confined || store.source.is_some() || access == Access::Read {
            let layer = Layer::Bind { from: real.clone(), is_writable: access == Access::Write };
            arranged.layers.insert(place, layer);
        }
        if access == Access::Read {
            restricted.push((finder.paths(store)?, access));
        }
        arranged.sees_secrets |= policy.is_secret(store) && job.mode == Mode::Enforce;
        arranged.open.insert(store.path.clone(), access);
    }
    for (_, store, _) in stores.iter().filter(|(.., access)| *access == Access::Hidden) {
        let mut paths = finder.paths(store)?;
        // Normally it is an empty directory, and then costs the job no namespace.
        let is_filled = |dir: &PathBuf| dir.read_dir().is_ok_and(|mut all| all.next().is_some());
        paths.extend(store.source.as_ref().and(resolve(&store.path).ok()).filter(is_filled));
        restricted.push((paths, Access::Hidden));
    }

    for (paths, access) in restricted {
        // A store within the source of another comes along when that one is mounted.
        let through_sources = paths.iter().flat_map(|path| {
            let sources = path.ancestors().skip(1).filter_map(|dir| moved.get_key_value(dir));
            sources.map(move |(source, place)| (path, rebase(path, source, place)))
        });
        let direct = paths.iter().filter(|path| is_root || !is_behind_root(path));
        for (from, place) in direct.map(|path| (path, path.clone())).chain(through_sources) {
            let layer = match access {
                Access::Hidden => Layer::Cover,
                _ => Layer::Bind { from: from.clone(), is_writable: false },
            };
            if layer == Layer::Cover || !arranged.layers.contains_key(&place) {
                arranged.layers.insert(place, layer);
            }
        }
    }
    Ok(arranged)
}

/// Sets off automounts, which a confined job could not do later. A file server that hangs is found
/// here, before it can keep the prolog until Slurm drains the node.
pub(crate) fn wake(dirs: Vec<PathBuf>) -> io::Result<()> {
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
        last = match progress.recv_timeout(PATIENCE) {
            Ok(dir) => dir,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
            Err(_) => return Err(io::Error::other(format!("{} does not answer", last.display()))),
        };
    }
}

/// Follows only root's symlinks: a user's could make a home directory pass for a store.
fn resolve(dir: &Path) -> io::Result<PathBuf> {
    let real = dir.canonicalize().map_err(failed("find", dir))?;
    for part in dir.ancestors().filter(|_| real != dir) {
        let metadata = if_present(part.symlink_metadata()).map_err(failed("inspect", part))?;
        if metadata.is_some_and(|it| it.is_symlink() && it.uid() != 0) {
            let cause = format!("{} is a symlink that root does not own", part.display());
            return Err(io::Error::new(io::ErrorKind::NotADirectory, cause));
        }
    }
    match real.is_dir() {
        true => Ok(real),
        false => Err(failed("use", dir)(io::ErrorKind::NotADirectory)),
    }
}

fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

/// Whether a directory on the way lets only root pass.
fn is_behind_root(path: &Path) -> bool {
    let is_roots =
        |dir: &Path| dir.metadata().is_ok_and(|it| it.uid() == 0 && it.mode() & 0o011 == 0);
    path.ancestors().skip(1).any(is_roots)
}
