//! Works out which addresses a job with limited egress may reach.

use std::collections::BTreeSet;
use std::io;

use sguard_host::firewall::{self, Allowed, addresses};
use sguard_policy::text::quoted;
use sguard_policy::{Destination, Policy};
use sguard_slurm::{Node, ScriptEnv, SlurmConf, Whereabouts, read_layout};

use crate::recheck::stamp_of;

/// With the class's own lists still empty.
pub fn allowed(
    job: &ScriptEnv,
    node: &Node,
    conf: &SlurmConf,
    policy: &Policy,
) -> io::Result<Allowed> {
    if job.uid == 0 {
        return Err(io::Error::other(
            "it belongs to root, as slurmd does; submit it as another user",
        ));
    }
    let stamped = stamp_of(job).and_then(|stamp| stamp.host.clone());
    let place = match stamped {
        Some(host) if job.leader.is_none() && !job.nodes.is_empty() => {
            Whereabouts { nodes: job.nodes.clone(), submit_host: Some(host) }
        }
        _ => Whereabouts::ask(job.leader.unwrap_or(job.job)).map_err(io::Error::other)?,
    };
    let mut allowed = firewall::for_slurm(job.uid, conf)?;
    allowed
        .srun_hosts
        .extend(place.submit_host.iter().flat_map(|host| addresses(host)).map(Destination::from));
    allowed.srun_hosts.extend(&policy.network.login_hosts);

    let others = Vec::from_iter(place.nodes.iter().filter(|name| *name != node.name()));
    if others.is_empty() {
        return Ok(allowed);
    }
    let (hosts, written) = (conf.of_nodes("NodeHostname"), conf.of_nodes("NodeAddr"));
    let mut layout = None;
    for name in others {
        let names = BTreeSet::from_iter([hosts.get(name).or(Some(name)), written.get(name)]);
        let mut found = Vec::from_iter(names.into_iter().flatten().flat_map(|it| addresses(it)));
        // Only slurmctld knows where a cloud node is.
        if found.is_empty() {
            let layout = match &mut layout {
                Some(layout) => layout,
                none => none.insert(read_layout().map_err(io::Error::other)?),
            };
            let aliases = layout.nodes.get(name).into_iter().flat_map(|node| &node.aliases);
            found.extend(aliases.flat_map(|it| addresses(it)));
        }
        if found.is_empty() {
            return Err(io::Error::other(format!("it finds no address for node {}", quoted(name))));
        }
        let further = policy.network.node_suffixes.iter().map(|suffix| format!("{name}{suffix}"));
        allowed.nodes.extend(found.into_iter().chain(further.flat_map(|it| addresses(&it))));
    }
    Ok(allowed)
}
