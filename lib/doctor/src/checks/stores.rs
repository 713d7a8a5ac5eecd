//! Checks that no sensitive store is open outside jobs, and that a node has the stores it needs.

use std::collections::{BTreeMap, BTreeSet};

use sguard_confine::stores::Finder;
use sguard_policy::{Policy, Store};
use sguard_setup::MOST_SHOWN;
use sguard_setup::local::is_root;
use sguard_types::Mode;
use sguard_types::text::{listed, quoted};

use crate::{Findings, Site};

/// The paths at which a store is open, or why they cannot be found.
type Openings = Result<String, String>;

/// Each sensitive store that is, or may be, open on this host.
fn exposed(policy: &Policy) -> BTreeMap<&String, Openings> {
    let secrets = policy.stores.iter().filter(|(_, store)| policy.is_secret(store));
    let finder = Finder::new(secrets.clone().map(|(_, store)| store)).map_err(|it| it.to_string());
    let paths = |store| -> Openings {
        let paths = finder.as_ref()?.exposures(store).map_err(|error| error.to_string())?;
        Ok(listed(paths.iter().map(|path| path.to_string_lossy())))
    };
    let all = secrets.map(|(name, store)| (name, paths(store)));
    all.filter(|(_, paths)| !paths.as_ref().is_ok_and(String::is_empty)).collect()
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
    exposed.retain(|&name, it| !(policy.stores[name].closed_by_server && is_node && it.is_ok()));
    for (name, paths) in exposed.iter().take(MOST_SHOWN) {
        match paths {
            Ok(paths) => report_exposed(site, policy, name, paths, found),
            Err(cause) if is_node && is_root() => {
                found.error(format!("store {}: {cause}", quoted(name)), "repair its file system")
            }
            Err(cause) if is_root() => found.not_checked(cause, "repair its file system"),
            Err(cause) => found.not_checked(cause, "run `sguard doctor` as root, or fix the cause"),
        }
    }

    // A store without a source is open somewhere, even if this host does not have it.
    let open_elsewhere = policy.stores.iter().filter(|(name, store)| {
        store.is_open() && policy.is_secret(store) && !exposed.contains_key(name)
    });
    for (name, _) in open_elsewhere.take(MOST_SHOWN) {
        report_open(policy, name, format!("store {} has no `source`", quoted(name)), found);
    }
    if is_node && is_root() {
        report_missing(site, policy, found);
    }
}

fn report_exposed(site: &Site, policy: &Policy, name: &str, paths: &str, found: &mut Findings) {
    let to_whom = if site.node.is_some() { "processes outside jobs" } else { "users of this host" };
    let open = format!("store {} is open to {to_whom} at {paths}", quoted(name));
    if !policy.stores[name].closed_by_server {
        report_open(policy, name, open, found);
    } else if site.is_controller {
        let remedy = "make sure that no user can log in here, as `closed_by_server` assumes";
        found.warning(open, remedy);
    } else {
        found.error(
            format!("{open}, though it has `closed_by_server`"),
            format!("have the file server deny this host, or run {}", Store::close_command(name)),
        );
    }
}

fn report_open(policy: &Policy, name: &str, message: String, found: &mut Findings) {
    let close = format!("run {} on the controller", Store::close_command(name));
    match policy.classes[&policy.stores[name].class].mode {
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
    let finder = Finder::new(needed.iter().map(|&(_, store)| store));
    let Some(finder) = found.require(finder, "fix the mount") else { return };
    // A sensitive store that does not answer has been reported already.
    let is_new = |store| !policy.is_secret(store) || finder.check_answers(store).is_ok();
    let causes = needed
        .iter()
        .filter(|it| is_new(it.1))
        .filter_map(|(name, store)| finder.find(name, store).err());
    for cause in causes.take(MOST_SHOWN) {
        found.error(cause, "mount the store; until then jobs that may use it go to other nodes");
    }
}
