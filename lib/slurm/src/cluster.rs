//! What slurmctld says about the whole cluster: its settings, nodes and partitions.

use std::collections::BTreeMap;

use sguard_slurm_config::{SlurmConf, tres};
use sguard_types::Layout;
use sguard_types::drain::NodeState;

use crate::command::{self, given};
use crate::{Error, node};

pub fn read_layout() -> Result<Layout, Error> {
    Ok(read_nodes()?.0)
}

/// The layout and each node's state, from one list of all nodes.
pub fn read_nodes() -> Result<(Layout, BTreeMap<String, NodeState>), Error> {
    let mut layout = Layout::default();
    let states = add_nodes(&mut layout, &["--Node"])?;
    Ok((layout, states))
}

/// Gives the states of the nodes that sinfo lists with `options`.
pub(crate) fn add_nodes(
    layout: &mut Layout,
    options: &[&str],
) -> Result<BTreeMap<String, NodeState>, Error> {
    #[rustfmt::skip]
    let fields = [
        "NodeList", "NodeHost", "NodeAddr", "Partition", "Features", "Gres",
        "DefaultTime", "Time", "OverSubscribe", "PreemptMode",
        "StateComplete", "Reason", "TimeStamp", "Comment",
    ];
    let mut states = BTreeMap::new();
    for row in command::table("bin/sinfo", fields, options)? {
        let [name, host, address, starred, features, gres, rest @ ..] = row;
        let [default_time, max_time, sharing, preemption, state @ ..] = rest;
        // sinfo puts a star after the default partition.
        let partition = starred.trim_end_matches('*');
        if partition != starred {
            layout.default_partition = Some(partition.to_owned());
        }
        node::add_state(&mut states, &name, partition, state);
        let (node, partition) = layout.add(&name, partition);
        let short = host.split('.').next().unwrap_or_default().to_owned();
        node.aliases.extend([host, short, address].into_iter().filter(|alias| *alias != name));
        let features = given(&features).into_iter().flat_map(|list| list.split(','));
        node.features = features.map(String::from).collect();
        node.gpus = tres::gpus(&gres);
        let is_first = partition.nodes.len() == 1;
        partition.fewest_gpus =
            if is_first { node.gpus } else { partition.fewest_gpus.min(node.gpus) };
        partition.default_time = default_time.parse().or(max_time.parse()).ok();
        (partition.sharing, partition.preemption) = (sharing, preemption);
    }
    Ok(states)
}

/// The settings that slurmctld is running with, which can differ from slurm.conf on disk.
pub fn running_config() -> Result<SlurmConf, Error> {
    Ok(SlurmConf::from_show_config(&command::stdout("bin/scontrol", &["show", "config"])?))
}

pub fn primary_answers() -> bool {
    let shown = command::LIMITS.output(command::prepared("bin/scontrol").arg("ping"));
    let is_up = |text: &str| text.lines().next().is_some_and(|line| line.ends_with(" UP"));
    shown.is_ok_and(|shown| str::from_utf8(&shown.stdout).is_ok_and(is_up))
}
