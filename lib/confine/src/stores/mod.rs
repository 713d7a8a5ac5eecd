//! What has to be mounted or covered for a job's stores on this node.

mod finder;
mod known;
mod notice;

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use sguard_policy::{Policy, Store, StoreUser};
use sguard_state::daemon::Daemon;
use sguard_state::job_record::WatchedStore;
use sguard_sys::dir_check::is_plainly_local;
use sguard_sys::fs::ensure_dir;
use sguard_sys::mount_table::rebase;
use sguard_types::text::quoted;
use sguard_types::{Access, FileRecords, Mode};
use sguard_view::{Layer, Layers};

pub use self::finder::{Finder, is_behind_root, is_filled, resolve};
pub use self::known::KnownStores;
use self::known::Shown;
pub use self::notice::leave_notice;

/// Which stores one job can use, and the layers that show or hide them.
#[derive(Debug, Default)]
pub struct Arrangement {
    pub layers: Layers,
    /// The stores that it may use, by the path that it knows them under.
    pub open: BTreeMap<PathBuf, Access>,
    pub names: BTreeMap<String, Access>,
    /// The names of the stores that are ordinary directories to the job.
    pub others: Vec<String>,
    /// The stores in which each file that the job opens is recorded.
    pub watched: Vec<WatchedStore>,
    /// The job may use a store that is hidden from other jobs.
    pub sees_hidden_stores: bool,
    /// For each store that is mounted for the job: its directory on the node, and its mount point.
    mounted: BTreeMap<PathBuf, PathBuf>,
}

/// A store that the job may use is missing, broken or open outside jobs.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct UnusableStore {
    pub name: String,
    cause: String,
}

/// `region` is that of the job's partition. A store of another region may be absent.
pub fn arrange(
    policy: &Policy,
    job: &StoreUser,
    region: Option<&str>,
    is_root: bool,
) -> Result<Arrangement> {
    let stores = Vec::from_iter(policy.access(job));
    let ruled = BTreeSet::from_iter(stores.iter().map(|&(name, ..)| name));
    let unruled = policy.stores.iter().filter(|(name, _)| !ruled.contains(name.as_str()));
    let ordinary = unruled.filter(|(_, store)| store.source.is_none());
    let others = ordinary.map(|(name, _)| name.clone()).collect();
    let mut arranged = Arrangement { others, ..Arrangement::default() };
    if stores.is_empty() {
        return Ok(arranged);
    }

    let usable = stores.iter().filter(|(.., access)| *access != Access::Hidden);
    let mut finder = Finder::new(usable.clone().map(|&(_, store, _)| store))?;
    let mut used = Vec::new();
    for &(name, store, access) in usable {
        let unusable =
            |cause: anyhow::Error| UnusableStore { name: name.into(), cause: cause.to_string() };
        let real = match finder.find(name, store) {
            Err(_) if store.is_outside(region) || job.mode == Mode::Observe => continue,
            found => found.map_err(unusable)?,
        };
        if policy.needs_closed(job, store) {
            finder.check_closed(name, store).map_err(unusable)?;
        }
        used.push(real.clone());
        arranged.show(policy, job, (name, store, access), real)?;
    }

    let known = LazyCell::new(KnownStores::read);
    let is_watched = LazyCell::new(|| Daemon::Healthd.is_running().unwrap_or(false));
    // A hidden store on a file server is left alone where that is possible, as it may hang.
    let may_hang = |store: &Store| {
        !store.source.iter().chain([&store.path]).all(|dir| is_plainly_local(dir, &finder.mounts))
    };
    let (mut unvisited, visited): (Vec<&Ruled>, Vec<_>) =
        stores.iter().partition(|(_, store, access)| {
            *access == Access::Hidden
                && may_hang(store)
                && known.suffice(store, &finder.mounts, &used, *is_watched)
        });
    finder.add(visited.iter().filter(|it| it.2 == Access::Hidden).map(|&&(_, store, _)| store))?;
    for ruled @ &(name, store, access) in visited.into_iter().filter(|it| it.2 != Access::Write) {
        let shown = match finder.check_answers(store) {
            Ok(()) => arranged.paths(policy, &finder, (name, store, access), is_root)?,
            // An observed job does without a store that it could have read.
            Err(_) if access == Access::Read && job.mode == Mode::Observe => continue,
            Err(_) => {
                unvisited.push(ruled);
                continue;
            }
        };
        shown.iter().for_each(|it| arranged.restrict(it, access));
    }
    for &(name, store, _) in unvisited {
        let shown = known.paths(store, &finder.mounts, &used);
        let shown = shown.map_err(|it| anyhow!("store {} cannot be hidden: {it}", quoted(name)))?;
        shown.iter().for_each(|it| arranged.restrict(it, Access::Hidden));
    }
    Ok(arranged)
}

type Ruled<'p> = (&'p str, &'p Store, Access);

impl Arrangement {
    /// Gives the job the store that lies at `real`.
    fn show(
        &mut self,
        policy: &Policy,
        job: &StoreUser,
        ruled: Ruled,
        real: PathBuf,
    ) -> Result<()> {
        let (name, store, access) = ruled;
        self.names.insert(name.into(), access);
        let form = policy.classes.get(&store.class).map(|class| class.file_records);
        if let Some(form) = form.filter(|&form| form != FileRecords::None) {
            let (name, location, path) = (name.into(), real.clone(), store.path.clone());
            self.watched.push(WatchedStore { name, location, path, form });
        }
        if job.is_confined || store.source.is_some() || access == Access::Read {
            let place = match store.source {
                Some(_) => self.make_mount_point(policy, store)?,
                None => real.clone(),
            };
            let layer = if access == Access::Write { Layer::Writable } else { Layer::ReadOnly };
            self.layers.insert(place.clone(), layer(real.clone()));
            self.mounted.insert(real, place);
        }
        self.sees_hidden_stores |= policy.is_secret(store) && job.mode == Mode::Enforce;
        self.open.insert(store.path.clone(), access);
        Ok(())
    }

    /// The paths that show a store which the job may not write.
    fn paths(
        &self,
        policy: &Policy,
        finder: &Finder,
        ruled: Ruled,
        is_root: bool,
    ) -> Result<Vec<Shown>> {
        let (name, store, access) = ruled;
        let paths = finder.paths(store)?;
        let is_open = |dir: &Path| {
            policy.store_at(dir).is_some_and(|(_, it)| self.open.contains_key(&it.path))
        };
        // Its enclosing store is there, so it may only have been renamed: fail rather than show it.
        let is_absent = access == Access::Hidden && paths.is_empty();
        if is_absent && store.location().parent().is_some_and(is_open) {
            finder.find(name, store)?;
        }
        let shown = |path: PathBuf| Shown { is_exposed: is_root || !is_behind_root(&path), path };
        Ok(paths.into_iter().map(shown).collect())
    }

    /// The directory that a store with a source is mounted on.
    fn make_mount_point(&mut self, policy: &Policy, store: &Store) -> io::Result<PathBuf> {
        let outer = store.path.parent().and_then(|dir| policy.store_at(dir)).map(|(_, it)| it);
        let Some((outer, source)) = outer.and_then(|it| Some((it, it.source.as_ref()?))) else {
            return make_dir(&store.path);
        };
        let around = self.make_mount_point(policy, outer)?;
        if source.is_dir() {
            make_dir(&rebase(&store.path, &outer.path, source))?;
        }
        let place = rebase(&store.path, &outer.path, &around);
        // The enclosing store is covered, unless the job may use it too.
        self.layers.entry(around).or_insert(Layer::Cover);
        Ok(place)
    }

    /// Hides the path, or makes it read-only.
    fn restrict(&mut self, Shown { path, is_exposed }: &Shown, access: Access) {
        // The path also appears inside each enclosing store that is mounted.
        let around = path.ancestors().skip(1).filter_map(|dir| self.mounted.get_key_value(dir));
        let mut places = Vec::from_iter(around.map(|(real, place)| rebase(path, real, place)));
        places.extend(is_exposed.then(|| path.clone()));
        for place in places {
            self.mount_parents_of(&place);
            if access == Access::Hidden {
                self.layers.insert(place, Layer::Cover);
            } else {
                self.layers.entry(place).or_insert(Layer::ReadOnly(path.into()));
            }
        }
    }

    /// Makes each directory above `place` a mount point. A mount point cannot be renamed, so the
    /// job cannot move a store out of its place inside another.
    fn mount_parents_of(&mut self, place: &Path) {
        let way = place.ancestors().skip(1);
        let nearest = way.clone().find_map(|dir| self.layers.get_key_value(dir));
        let Some((top, Layer::Writable(from))) = nearest else { return };
        let pin = |dir: &Path| (dir.to_owned(), Layer::Writable(rebase(dir, top, from)));
        let pins = Vec::from_iter(way.take_while(|dir| dir != top).map(pin));
        self.layers.extend(pins);
    }
}

/// This runs as root, so it refuses to follow a user's symlink.
fn make_dir(dir: &Path) -> io::Result<PathBuf> {
    dir.ancestors().find(|dir| dir.exists()).map(resolve).transpose()?;
    ensure_dir(dir, 0o755)?;
    resolve(dir)
}
