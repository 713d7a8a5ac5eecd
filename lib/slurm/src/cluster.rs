//! What slurmctld says about the whole cluster: its settings, nodes and partitions.

use std::collections::BTreeMap;

use jiff::Timestamp;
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

/// When the slurmctld that answers was started. For a backup, that is long before it takes over.
pub fn boot_time() -> Result<Timestamp, Error> {
    let second = running_config()?.get("BOOT_TIME").and_then(|it| it.parse().ok());
    let time = second.and_then(|second| Timestamp::from_second(second).ok());
    time.ok_or_else(|| command::unreadable("bin/scontrol"))
}

/// The first controller in slurm.conf's order that answers a ping, counted from 0.
pub fn controller_in_charge() -> Result<usize, Error> {
    // scontrol can exit with 1 if any controller is down.
    let shown = command::LIMITS.output(command::prepared("bin/scontrol").arg("ping"));
    let first = shown.ok().and_then(|shown| first_up(&String::from_utf8_lossy(&shown.stdout)));
    let cause = "no controller answers a ping".into();
    first.ok_or(Error::Command { program: "bin/scontrol", cause })
}

fn first_up(shown: &str) -> Option<usize> {
    let mut controllers = shown.lines().filter(|line| line.starts_with("Slurmctld("));
    controllers.position(|line| line.ends_with(" UP"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn of_two_backups_the_first_that_answers_is_in_charge() {
        let first_up = |[a, b, c]: [&str; 3]| {
            super::first_up(&format!(
                "Slurmctld(primary) at a is {a}\nSlurmctld(backup1) at b is {b}\n\
                 Slurmctld(backup2) at c is {c}\n"
            ))
        };
        assert_eq!(first_up(["UP", "UP", "UP"]), Some(0));
        assert_eq!(first_up(["DOWN", "UP", "UP"]), Some(1));
        assert_eq!(first_up(["DOWN", "DOWN", "UP"]), Some(2));
        assert_eq!(first_up(["DOWN", "DOWN", "DOWN"]), None);
    }
}
