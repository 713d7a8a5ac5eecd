//! The names and addresses of the nodes on which a job can have peers. A class can have thousands of
//! nodes, so the node keeps the answers for the jobs that follow.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use serde::{Deserialize, Serialize};
use sguard_slurm_config::SlurmConf;
use sguard_state::files::Replace;
use sguard_state::format::NODE_ADDRESSES;
use sguard_state::paths;

use crate::host_names::Names;

const KEPT_MILLISECONDS: u64 = 10 * 60 * 1000;
/// For answers that leave a node out, as when the resolver was down.
const KEPT_INCOMPLETE_MILLISECONDS: u64 = 30 * 1000;

/// For each node, the host names to look up.
type Wanted = BTreeMap<String, BTreeSet<String>>;

#[derive(Default, Serialize, Deserialize)]
struct Kept {
    sets: Vec<Set>,
}

#[derive(Serialize, Deserialize)]
struct Set {
    wanted: Wanted,
    names: Names,
    /// In milliseconds since the boot.
    expires: u64,
}

/// The nodes of these partitions, as slurm.conf has them. A name with one of `endings` is also a
/// node's: they are domains, and the suffixes of other networks.
pub fn of_partitions(
    conf: &SlurmConf,
    partitions: &[&str],
    endings: &[String],
) -> io::Result<Names> {
    let (wanted, now) = (wanted(conf, partitions, endings), sguard_sys::uptime());
    let mut kept: Kept =
        NODE_ADDRESSES.read(paths::NODE_ADDRESSES).ok().flatten().unwrap_or_default();
    kept.sets.retain(|set| set.expires > now);
    if let Some(at) = kept.sets.iter().position(|set| set.wanted == wanted) {
        return Ok(kept.sets.swap_remove(at).names);
    }
    let mut names = Names::default();
    names.resolve_optional(wanted.values().flatten().cloned().collect())?;
    let mut lasts = KEPT_MILLISECONDS;
    for (node, hosts) in &wanted {
        let found = Vec::from_iter(hosts.iter().flat_map(|host| names.known(host)).copied());
        // Programs take the names of nodes from Slurm.
        names.add_alias(node, &found);
        if found.is_empty() {
            lasts = KEPT_INCOMPLETE_MILLISECONDS;
        }
    }
    kept.sets.push(Set { wanted, names, expires: now + lasts });
    // Without the file, the next job only has to ask again.
    let _ = NODE_ADDRESSES.write(paths::NODE_ADDRESSES, &kept, Replace::default());
    Ok(kept.sets.pop().map(|set| set.names).unwrap_or_default())
}

fn wanted(conf: &SlurmConf, partitions: &[&str], endings: &[String]) -> Wanted {
    let nodes = BTreeSet::from_iter(partitions.iter().flat_map(|name| conf.nodes_of(name)));
    let [hosts, addresses] = ["NodeHostname", "NodeAddr"]
        .map(|key| conf.of_nodes(key, nodes.iter().map(String::as_str)));
    let names = |node: &String| {
        let host = hosts.get(node).unwrap_or(node);
        let further = endings
            .iter()
            .map(|end| format!("{}{end}", if end.starts_with('.') { host } else { node }));
        (
            node.clone(),
            further.chain([host].into_iter().chain(addresses.get(node)).cloned()).collect(),
        )
    };
    nodes.iter().map(names).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sample_opens_whole() {
        let sample = include_bytes!("../../../tests/formats/node-addresses.json");
        let read: Kept = NODE_ADDRESSES.decode(sample).unwrap();
        assert_eq!(NODE_ADDRESSES.encode(&read).unwrap().trim_ascii(), sample);
    }
}
