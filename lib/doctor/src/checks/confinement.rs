//! Checks of whether a job can be confined here: its view of the files, its memory and its firewall.

use std::path::Path;

use sguard_confine::host_names::Names;
use sguard_policy::Policy;
use sguard_sys::{disks, landlock};
use sguard_types::text::{listed, quoted};
use sguard_types::{Console, Egress, Protections, SHELL_PARTITION};

use super::stores::needs_views;
use crate::{Findings, Site};

pub fn namespaces(site: &Site, found: &mut Findings) {
    if needs_views(site) {
        let remedy = "fix the cause; until then jobs that need a view are held here";
        found.require(sguard_view::probe(), remedy);
    }
}

/// A node checks itself, and a controller checks every node of a confined class.
pub fn job_container(site: &Site, found: &mut Findings) {
    let nodes = match (&site.node, &site.policy, &site.layout) {
        (Some(node), ..) => Vec::from_iter(needs_views(site).then(|| node.name())),
        (None, Ok(policy), Some(layout)) => {
            let confines = |node: &&str| {
                policy.classes_on(layout, node).any(|name| policy.classes[name].protections.confine)
            };
            layout.nodes.keys().map(String::as_str).filter(confines).collect()
        }
        _ => Vec::new(),
    };
    let plugin_of = |node: &&str| site.conf.namespace_plugin(node);
    let Some(plugin) = nodes.iter().find_map(plugin_of) else { return };
    let nodes = listed(nodes.iter().filter(|node| plugin_of(node).is_some()));
    found.error(
        format!("{plugin} would take jobs out of their view, so jobs that need a view are held on {nodes}"),
        "leave only sguard in JobContainerType or NamespaceType in slurm.conf, or give these nodes \
         BasePath=none in job_container.conf (Slurm 23.02 or later). A confined job has a private \
         /tmp anyway, and other nodes need no view if each sensitive store has a `source`",
    );
}

pub fn shell_node(site: &Site, found: &mut Findings) {
    let mut shell_nodes = site.layout.iter().flat_map(|layout| layout.nodes_of(SHELL_PARTITION));
    let is_one = site.node.as_ref().is_some_and(|node| shell_nodes.any(|it| it == node.name()));
    if is_one && !landlock::is_available() {
        found.warning(
            "this shell node lacks Landlock's scopes, so it refuses a session while another user has one",
            "give it Linux 6.12 or later, with landlock in the kernel's lsm= list",
        );
    }
}

pub fn swap(site: &Site, found: &mut Findings) {
    let Some(Err(cause)) = site.runs_confined_jobs().then(disks::check_swap) else { return };
    let remedy = "turn swap off, or put it on dm-crypt or zram";
    match site.policy.as_ref().is_ok_and(|policy| policy.confine.allow_swap) {
        true => found.warning(cause, remedy),
        false => found.error(format!("{cause}, so confined jobs are held here"), remedy),
    }
}

pub fn firewall(site: &Site, found: &mut Findings) {
    let is_open = |it: &Protections| it.egress == Egress::Any && it.console == Console::Any;
    let classes = site.classes_here().map(|(_, class)| &class.protections);
    let limited = Vec::from_iter(classes.filter(|it| !is_open(it)));
    let Some(policy) = site.policy.as_ref().ok().filter(|_| !limited.is_empty()) else { return };
    let mut names = Names::default();
    let allowed = sguard_firewall::for_slurm(1, &site.conf, |host| names.resolve(host));
    let remedy = "fix the cause; until then jobs with limited egress or console are held here";
    found.require(allowed.and_then(|it| sguard_firewall::probe(&it)), remedy);
    for name in policy.network.hostnames.iter().filter(|name| names.resolve(name).is_empty()) {
        found.warning(
            format!("this node finds no address for {}, and neither will jobs", quoted(name)),
            "check `hostnames` under [network], and the node's resolver",
        );
    }
    if limited.iter().any(|it| it.egress != Egress::Any) {
        infiniband(site, policy, &mut names, found);
    }
    beegfs(site, &limited, found);
}

/// NCCL prefers an interface whose name begins with `ib`, and does not fall back to another.
fn infiniband(site: &Site, policy: &Policy, names: &mut Names, found: &mut Findings) {
    let (Some(node), Ok(own)) = (&site.node, sguard_sys::sockets::own_addresses()) else { return };
    let suffixes = policy.network.node_suffixes.iter().map(String::as_str).chain([""]);
    let node_names = (suffixes.map(|suffix| format!("{}{suffix}", node.name())))
        .chain(site.conf.of_node("NodeAddr", node.name()));
    let allowed = Vec::from_iter(node_names.flat_map(|name| names.resolve(&name)));
    let blocked = own.filter(|(interface, address)| {
        interface.starts_with("ib") && address.is_ipv4() && !allowed.contains(address)
    });
    let blocked = listed(blocked.map(|(interface, address)| format!("{address} on {interface}")));
    if !blocked.is_empty() {
        found.warning(
            format!("a job's other nodes cannot reach {blocked}, which NCCL and MPI prefer"),
            "add the suffix of that address's host name, such as \"-ib\", to `node_suffixes` under [network]",
        );
    }
}

/// BeeGFS's client connects from the process that opens a file, so the job's firewall applies.
fn beegfs(site: &Site, limited: &[&Protections], found: &mut Findings) {
    let lists_a_port = |it: &&Protections| matches!(&it.egress, Egress::Only(all) if all.iter().any(|to| to.port.is_some()));
    if !limited.iter().all(lists_a_port)
        && let Ok(mounts) = &site.mounts
        && let Some((point, _)) = mounts.under(Path::new("/")).find(|(_, it)| it.kind == "beegfs")
    {
        found.warning(
            format!("a job's firewall would block TCP access to BeeGFS at {}", point.display()),
            "list each BeeGFS server with its port in the `egress` of this node's classes",
        );
    }
}
