//! What has to be mounted or covered for a job's stores on this node.

mod finder;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use sguard_policy::{Policy, Store, StoreUser};
use sguard_state::job_record::WatchedStore;
use sguard_sys::fs::ensure_dir;
use sguard_sys::mount_table::rebase;
use sguard_types::{Access, FileRecords, Mode};
use sguard_view::{Layer, Layers};

pub(crate) use self::finder::trigger_automounts;
pub use self::finder::{Finder, is_behind_root, is_filled, resolve};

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

/// `region` is that of the job's partition. A store of another region may be absent.
pub fn arrange(
    policy: &Policy,
    job: &StoreUser,
    region: Option<&str>,
    is_root: bool,
) -> anyhow::Result<Arrangement> {
    let stores = Vec::from_iter(policy.access(job));
    let ruled = BTreeSet::from_iter(stores.iter().map(|&(name, ..)| name));
    let unruled = policy.stores.iter().filter(|(name, _)| !ruled.contains(name.as_str()));
    let ordinary = unruled.filter(|(_, store)| store.source.is_none());
    let others = ordinary.map(|(name, _)| name.clone()).collect();
    let mut arranged = Arrangement { others, ..Arrangement::default() };
    if stores.is_empty() {
        return Ok(arranged);
    }
    let finder = Finder::new(stores.iter().map(|&(_, store, _)| store))?;
    for &(name, store, access) in stores.iter().filter(|(.., access)| *access != Access::Hidden) {
        let real = match finder.find(name, store) {
            Err(_) if store.is_outside(region) || job.mode == Mode::Observe => continue,
            found => found?,
        };
        if policy.needs_closed(job, store) {
            finder.check_closed(name, store)?;
        }
        arranged.names.insert(name.into(), access);
        let form = policy.classes.get(&store.class).map(|class| class.file_records);
        if let Some(form) = form.filter(|&form| form != FileRecords::None) {
            let (name, location, path) = (name.into(), real.clone(), store.path.clone());
            arranged.watched.push(WatchedStore { name, location, path, form });
        }
        if job.is_confined || store.source.is_some() || access == Access::Read {
            let place = match store.source {
                Some(_) => arranged.make_mount_point(policy, store)?,
                None => real.clone(),
            };
            let layer = if access == Access::Write { Layer::Writable } else { Layer::ReadOnly };
            arranged.layers.insert(place.clone(), layer(real.clone()));
            arranged.mounted.insert(real, place);
        }
        arranged.sees_hidden_stores |= policy.is_secret(store) && job.mode == Mode::Enforce;
        arranged.open.insert(store.path.clone(), access);
    }
    for &(name, store, access) in stores.iter().filter(|(.., access)| *access != Access::Write) {
        let paths = finder.paths(store)?;
        let is_open = |dir: &Path| {
            policy.store_at(dir).is_some_and(|(_, it)| arranged.open.contains_key(&it.path))
        };
        // Its enclosing store is there, so it may only have been renamed: fail rather than show it.
        let is_absent = access == Access::Hidden && paths.is_empty();
        if is_absent && store.location().parent().is_some_and(is_open) {
            finder.find(name, store)?;
        }
        paths.iter().for_each(|path| arranged.restrict(path, access, is_root));
    }
    Ok(arranged)
}

impl Arrangement {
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

    /// Hides `path`, or makes it read-only. It shows a part of a store that the job may not write.
    fn restrict(&mut self, path: &Path, access: Access, is_root: bool) {
        // The path also appears inside each enclosing store that is mounted.
        let around = path.ancestors().skip(1).filter_map(|dir| self.mounted.get_key_value(dir));
        let mut places = Vec::from_iter(around.map(|(real, place)| rebase(path, real, place)));
        places.extend((is_root || !is_behind_root(path)).then(|| path.to_owned()));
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
