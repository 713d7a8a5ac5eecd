//! Checks of whether jobs can be confined, and stores hidden.

use sguard_confine::stores::Finder;
use sguard_policy::{Class, Policy, Store};
use sguard_sys::swap;
use sguard_types::Mode;
use sguard_types::text::{listed, quoted};

use super::{Check, Finding, Scope, Site, error, warning};

pub const CHECKS: &[Check] = &[
    Check {
        name: "namespaces",
        scope: Scope::Node,
        needs_root: true,
        sound: "the kernel can confine a job",
        run: namespaces,
    },
    Check {
        name: "job-container",
        scope: Scope::Servers,
        needs_root: false,
        sound: "no plugin of Slurm's takes a job out of its view",
        run: job_container,
    },
    Check {
        name: "firewall",
        scope: Scope::Node,
        needs_root: true,
        sound: "egress and the console can be limited",
        run: super::firewall::check,
    },
    Check {
        name: "swap",
        scope: Scope::Node,
        needs_root: true,
        sound: "no confined job's memory can reach a disk in clear text",
        run: swap,
    },
    Check {
        name: "stores",
        scope: Scope::Anywhere,
        needs_root: false,
        sound: "the stores that jobs need here are mounted, and none is open outside jobs",
        run: stores,
    },
];

/// More than anyone mends in one go.
const MOST_STORES: usize = 20;

impl Site {
    /// The classes whose jobs can come to this node; all, if slurmctld does not say.
    pub fn classes_here(&self) -> impl Iterator<Item = (&sguard_types::ClassName, &Class)> {
        let place = self.node.as_ref().zip(self.layout.as_ref());
        self.policy.iter().flat_map(move |policy| {
            policy.classes.iter().filter(move |(_, class)| {
                place.is_none_or(|(node, layout)| {
                    policy.node_fault(class, layout, node.name()).is_none()
                })
            })
        })
    }

    pub fn confines(&self) -> bool {
        self.classes_here().any(|(_, class)| class.protections.confine)
    }

    pub fn needs_views(&self) -> bool {
        self.confines() || self.policy.iter().any(|policy| !exposed(policy).is_empty())
    }
}

/// Or why they cannot be found.
type Paths = Result<Vec<String>, String>;

/// The stores that must be hidden, with the paths at which this host shows them.
fn exposed(policy: &Policy) -> Vec<(&String, &Store, Paths)> {
    let secrets = policy.stores.iter().filter(|(_, store)| policy.is_secret(store));
    let finder = Finder::new(secrets.clone().map(|(_, store)| store)).map_err(|it| it.to_string());
    let paths = |store| {
        let paths = finder.as_ref()?.exposures(store).map_err(|error| error.to_string())?;
        Ok(Vec::from_iter(paths.iter().map(|path| path.display().to_string())))
    };
    let all = secrets.map(|(name, store)| (name, store, paths(store)));
    all.filter(|(.., paths)| !paths.as_ref().is_ok_and(Vec::is_empty)).collect()
}

fn namespaces(site: &Site) -> Vec<Finding> {
    let cause = site.needs_views().then(sguard_view::probe).and_then(Result::err);
    Vec::from_iter(
        cause
            .map(|cause| error(cause, "mend that; until then jobs that need a view are held here")),
    )
}

fn job_container(site: &Site) -> Vec<Finding> {
    let nodes = match (&site.node, &site.policy, &site.layout) {
        (Some(node), ..) => Vec::from_iter(site.needs_views().then(|| node.name())),
        (None, Ok(policy), Some(layout)) => {
            let confines = |node: &&str| {
                policy.classes_on(layout, node).any(|name| policy.classes[name].protections.confine)
            };
            layout.nodes.keys().map(String::as_str).filter(confines).collect()
        }
        _ => Vec::new(),
    };
    let found = Vec::from_iter(
        nodes.into_iter().filter_map(|node| Some((node, site.conf.namespace_plugin(node)?))),
    );
    let Some(&(_, plugin)) = found.first() else { return Vec::new() };
    let nodes = listed(found.iter().map(|(node, _)| node));
    vec![error(
        format!(
            "{plugin} would take jobs out of their view, so those that need one are held on {nodes}"
        ),
        "leave only sguard in JobContainerType or NamespaceType in slurm.conf, or give these nodes BasePath=none in \
         job_container.conf (Slurm 23.02 or later); a confined job has a private /tmp anyway, and other \
         nodes need no view if each sensitive store has a `source`",
    )]
}

fn swap(site: &Site) -> Vec<Finding> {
    let Some(cause) = site.confines().then(swap::check).and_then(Result::err) else {
        return Vec::new();
    };
    let remedy = "turn swap off, or put it on dm-crypt or zram";
    vec![match site.policy.as_ref().is_ok_and(|policy| policy.confine.allow_swap) {
        true => warning(cause, remedy),
        false => error(format!("{cause}, so confined jobs are held here"), remedy),
    }]
}

fn stores(site: &Site) -> Vec<Finding> {
    let Ok(policy) = &site.policy else { return Vec::new() };
    let is_node = site.node.is_some();
    let is_root = nix::unistd::geteuid().is_root();
    let mut exposed = exposed(policy);
    // There the site's file server has to serve it, and jobs have it covered.
    exposed.retain(|(_, store, paths)| !(store.closed_by_server && is_node && paths.is_ok()));
    // The policy shows these to be open, though this host may not have them.
    let is_elsewhere = |(name, store): &(&String, &Store)| {
        store.is_open() && policy.is_secret(store) && exposed.iter().all(|it| it.0 != *name)
    };
    let elsewhere = Vec::from_iter(policy.stores.iter().filter(is_elsewhere).take(MOST_STORES));
    let not_closed = |name: &str, store: &Store, message: String| {
        let remedy = format!("run {} on the controller", Store::close_command(name));
        match policy.classes[&store.class].mode {
            Mode::Enforce => error(message, format!("{remedy}; until then no job starts on it")),
            Mode::Observe => warning(message, format!("{remedy}, before you enforce its class")),
        }
    };
    let open = exposed.into_iter().take(MOST_STORES).map(|(name, store, paths)| {
        let who = if is_node { "to processes outside jobs" } else { "on this host, where no job's rules apply," };
        let open = |paths| format!("store {} is open {who} at {}", quoted(name), listed(paths));
        match paths {
            Err(cause) if is_node && is_root => {
                error(cause, "mend that; a store that cannot be found cannot be covered, so all jobs are held here")
            }
            Err(cause) => warning(format!("not checked: {cause}"), "run `sguard doctor` as root, or mend that"),
            Ok(paths) if store.closed_by_server && site.is_controller => warning(
                open(paths),
                "`closed_by_server` holds only if no user can log in here",
            ),
            Ok(paths) if store.closed_by_server => error(
                format!("{}, though it has `closed_by_server`", open(paths)),
                format!("have the file server deny this host, or run {}", Store::close_command(name)),
            ),
            Ok(paths) => not_closed(name, store, open(paths)),
        }
    });
    let mut findings = Vec::from_iter(open);
    findings.extend(elsewhere.into_iter().map(|(name, store)| {
        not_closed(name, store, format!("store {} has no `source`", quoted(name)))
    }));
    if is_node && is_root {
        findings.extend(
            missing(site, policy).unwrap_or_else(|cause| vec![error(cause, "mend the mount")]),
        );
    }
    findings
}

fn missing(site: &Site, policy: &Policy) -> std::io::Result<Vec<Finding>> {
    let enforced = site.classes_here().filter(|(_, class)| class.mode == Mode::Enforce);
    let used = std::collections::BTreeSet::from_iter(
        enforced.flat_map(|(name, class)| class.reads.iter().chain([name])),
    );
    let node = site
        .node
        .as_ref()
        .zip(site.layout.as_ref())
        .and_then(|(node, layout)| layout.nodes.get(node.name()));
    let is_due = |store: &Store| {
        let in_region = |partition: &String| !store.is_outside(policy.region_of(partition));
        used.contains(&store.class) && node.is_none_or(|node| node.partitions.iter().any(in_region))
    };
    let due = Vec::from_iter(policy.stores.iter().filter(|(_, store)| is_due(store)));
    let finder = Finder::new(due.iter().map(|&(_, store)| store))?;
    let causes = due.iter().filter_map(|(name, store)| finder.find(name, store).err());
    let remedy = "mount it; until then the jobs that may use it are held here";
    Ok(causes.take(MOST_STORES).map(|cause| error(cause, remedy)).collect())
}
