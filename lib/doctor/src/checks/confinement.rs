//! Checks of whether a job can be given its view of the files, and its memory kept off the disk.

use sguard_sys::swap;
use sguard_types::text::listed;

use super::stores::needs_views;
use crate::{Findings, Site};

pub fn namespaces(site: &Site, found: &mut Findings) {
    if needs_views(site)
        && let Err(cause) = sguard_view::probe()
    {
        found.error(cause, "fix the cause; until then jobs that need a view are held here");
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
    let (nodes, plugins): (Vec<_>, Vec<_>) = nodes
        .into_iter()
        .filter_map(|node| Some((node, site.conf.namespace_plugin(node)?)))
        .unzip();
    let (Some(plugin), nodes) = (plugins.first(), listed(nodes)) else { return };
    found.error(
        format!("{plugin} would take jobs out of their view, so jobs that need a view are held on {nodes}"),
        "leave only sguard in JobContainerType or NamespaceType in slurm.conf, or give these nodes \
         BasePath=none in job_container.conf (Slurm 23.02 or later). A confined job has a private \
         /tmp anyway, and other nodes need no view if each sensitive store has a `source`",
    );
}

pub fn swap(site: &Site, found: &mut Findings) {
    let Some(Err(cause)) = site.runs_confined_jobs().then(swap::check) else { return };
    let remedy = "turn swap off, or put it on dm-crypt or zram";
    match site.policy.as_ref().is_ok_and(|policy| policy.confine.allow_swap) {
        true => found.warning(cause, remedy),
        false => found.error(format!("{cause}, so confined jobs are held here"), remedy),
    }
}
