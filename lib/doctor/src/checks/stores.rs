//! Checks that no sensitive store is open outside jobs, and that a node has the stores it needs.

use std::collections::BTreeSet;

use sguard_confine::stores::Finder;
use sguard_policy::{Policy, Store};
use sguard_setup::MOST_SHOWN;
use sguard_setup::local::is_root;
use sguard_types::Mode;
use sguard_types::text::{listed, quoted};

use crate::{Findings, Site};

/// A sensitive store that is, or may be, open on this host.
struct Exposed<'p> {
    name: &'p str,
    store: &'p Store,
    /// The paths at which it is open, or why they cannot be found.
    paths: Result<Vec<String>, String>,
}

fn exposed(policy: &Policy) -> Vec<Exposed<'_>> {
    let secrets = policy.stores.iter().filter(|(_, store)| policy.is_secret(store));
    let finder = Finder::new(secrets.clone().map(|(_, store)| store)).map_err(|it| it.to_string());
    let paths = |store| {
        let paths = finder.as_ref()?.exposures(store).map_err(|error| error.to_string())?;
        Ok(Vec::from_iter(paths.iter().map(|path| path.display().to_string())))
    };
    let all = secrets.map(|(name, store)| Exposed { name, store, paths: paths(store) });
    all.filter(|it| !it.paths.as_ref().is_ok_and(Vec::is_empty)).collect()
}

/// Ordinary jobs need a view too where an open store has to be hidden from them.
pub fn needs_views(site: &Site) -> bool {
    site.runs_confined_jobs() || site.policy.iter().any(|policy| !exposed(policy).is_empty())
}

pub fn stores(site: &Site, found: &mut Findings) {
    let Ok(policy) = &site.policy else { return };
    let is_node = site.node.is_some();
    let mut exposed = exposed(policy);
    // The file server has to serve such a store to nodes, where views hide it from other jobs.
    exposed.retain(|it| !(it.store.closed_by_server && is_node && it.paths.is_ok()));
    exposed.iter().take(MOST_SHOWN).for_each(|it| report_exposed(site, policy, it, found));

    // A store without a source is open somewhere, even if this host does not have it.
    let open_elsewhere = policy.stores.iter().filter(|(name, store)| {
        store.is_open() && policy.is_secret(store) && exposed.iter().all(|it| it.name != *name)
    });
    for (name, store) in open_elsewhere.take(MOST_SHOWN) {
        report_open(policy, name, store, format!("store {} has no `source`", quoted(name)), found);
    }
    if is_node && is_root() {
        report_missing(site, policy, found);
    }
}

fn report_exposed(site: &Site, policy: &Policy, exposed: &Exposed, found: &mut Findings) {
    let Exposed { name, store, paths } = exposed;
    let paths = match paths {
        Ok(paths) => listed(paths),
        Err(cause) if site.node.is_some() && is_root() => {
            let remedy =
                "fix the cause; until then the store cannot be hidden, so all jobs are held here";
            return found.error(cause, remedy);
        }
        Err(cause) => {
            return found.not_checked(cause, "run `sguard doctor` as root, or fix the cause");
        }
    };
    let to_whom = if site.node.is_some() { "processes outside jobs" } else { "users of this host" };
    let open = format!("store {} is open to {to_whom} at {paths}", quoted(name));
    if !store.closed_by_server {
        report_open(policy, name, store, open, found);
    } else if site.is_controller {
        found
            .warning(open, "make sure that no user can log in here, as `closed_by_server` assumes");
    } else {
        found.error(
            format!("{open}, though it has `closed_by_server`"),
            format!("have the file server deny this host, or run {}", Store::close_command(name)),
        );
    }
}

fn report_open(policy: &Policy, name: &str, store: &Store, message: String, found: &mut Findings) {
    let close = format!("run {} on the controller", Store::close_command(name));
    match policy.classes[&store.class].mode {
        Mode::Enforce => {
            found.error(message, format!("{close}; until then no job can use the store"))
        }
        Mode::Observe => found.warning(message, format!("{close} before you enforce the class")),
    }
}

/// A node needs the stores that its enforced classes may read, unless they are in another region.
fn report_missing(site: &Site, policy: &Policy, found: &mut Findings) {
    let enforced = site.classes_here().filter(|(_, class)| class.mode == Mode::Enforce);
    let readable =
        BTreeSet::from_iter(enforced.flat_map(|(name, it)| it.reads.iter().chain([name])));
    let place = site.node.as_ref().zip(site.layout.as_ref());
    let node = place.and_then(|(node, layout)| layout.nodes.get(node.name()));
    let needed = Vec::from_iter(policy.stores.iter().filter(|(_, store)| {
        let in_region = |partition: &String| !store.is_outside(policy.region_of(partition));
        readable.contains(&store.class) && node.is_none_or(|it| it.partitions.iter().any(in_region))
    }));
    let finder = match Finder::new(needed.iter().map(|&(_, store)| store)) {
        Ok(finder) => finder,
        Err(cause) => return found.error(cause, "fix the mount"),
    };
    let causes = needed.iter().filter_map(|(name, store)| finder.find(name, store).err());
    for cause in causes.take(MOST_SHOWN) {
        found.error(cause, "mount the store; until then jobs that may use it are held here");
    }
}
