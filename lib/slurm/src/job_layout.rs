//! The layout of one job's nodes, at a cost that follows the job's size and not the cluster's.

use sguard_types::Layout;
use sguard_types::host_list::HostList;

use crate::cluster::{add_nodes, read_layout};
use crate::{Error, command, given};

/// Asking about one node costs about as much as this many in the list of all.
const NODES_PER_REQUEST: usize = 100;

/// The partitions of `nodes`, by one small request. It has no other fact about either.
pub fn partitions_of(nodes: &[String]) -> Result<Layout, Error> {
    let shown = command::stdout("bin/scontrol", &["--all", "--oneliner", "show", "partitions"])?;
    parse(&shown, nodes).ok_or_else(|| command::unreadable("bin/scontrol"))
}

fn parse(shown: &str, nodes: &[String]) -> Option<Layout> {
    let mut layout = Layout::default();
    for line in shown.lines().filter_map(|line| line.strip_prefix("PartitionName=")) {
        let name = line.split(' ').next()?;
        let list = line.split(' ').find_map(|word| word.strip_prefix("Nodes="))?;
        let members: HostList = given(list).unwrap_or_default().parse().ok()?;
        for node in nodes.iter().filter(|node| members.contains(node)) {
            layout.add(node, name);
        }
    }
    Some(layout)
}

/// All facts about `nodes`, in a cluster of `cluster_size` nodes.
pub fn layout_of(nodes: &[String], cluster_size: usize) -> Result<Layout, Error> {
    if nodes.len() > 1 + cluster_size / NODES_PER_REQUEST {
        return read_layout();
    }
    // sinfo fetches every node unless it is given exactly one.
    let mut layout = Layout::default();
    nodes.iter().try_for_each(|node| add_nodes(&mut layout, &["--Node", "-n", node]).map(drop))?;
    Ok(layout)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_in_the_partitions_whose_nodes_name_it() {
        let shown = "PartitionName=a AllocNodes=n2 MaxNodes=1 Nodes=n[1,3] TotalNodes=2\n\
            PartitionName=b AllocNodes=ALL Nodes=n[2-4]\nPartitionName=empty Nodes=(null)\n";
        let nodes = ["n2".to_owned(), "n3".to_owned()];
        let layout = parse(shown, &nodes).unwrap();
        let of = |node: &str| Vec::from_iter(layout.nodes[node].partitions.iter().cloned());
        assert_eq!((layout.nodes.len(), of("n2"), of("n3").len()), (2, vec!["b".into()], 2));
    }

    #[test]
    fn a_partition_without_its_nodes_is_unreadable() {
        assert_eq!(parse("PartitionName=a State=UP\n", &[]), None);
    }
}
