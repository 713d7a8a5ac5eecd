//! The cluster's nodes and partitions, from slurmctld.

use sguard_slurm_config::command::{self, given};
use sguard_slurm_config::{Error, tres};
use sguard_types::Layout;

pub fn read_layout() -> Result<Layout, Error> {
    let fields = [
        "NodeList",
        "NodeHost",
        "NodeAddr",
        "Partition",
        "Features",
        "Gres",
        "DefaultTime",
        "Time",
        "OverSubscribe",
        "PreemptMode",
    ];
    let mut layout = Layout::default();
    for row in command::table("bin/sinfo", fields, &["--Node"])? {
        let [
            name,
            host,
            address,
            starred,
            features,
            gres,
            default_time,
            max_time,
            sharing,
            preemption,
        ] = row;
        let partition = starred.trim_end_matches('*');
        if partition != starred {
            layout.default_partition = Some(partition.to_owned());
        }
        let (node, partition) = layout.add(&name, partition);
        let short = host.split('.').next().unwrap_or_default().to_owned();
        node.aliases.extend([host, short, address].into_iter().filter(|alias| *alias != name));
        node.features = given(&features)
            .into_iter()
            .flat_map(|list| list.split(','))
            .map(String::from)
            .collect();
        node.gpus = tres::gpus(&gres);
        let is_first = partition.nodes.len() == 1;
        partition.fewest_gpus =
            if is_first { node.gpus } else { partition.fewest_gpus.min(node.gpus) };
        partition.default_time = default_time.parse().or(max_time.parse()).ok();
        (partition.sharing, partition.preemption) = (sharing, preemption);
    }
    Ok(layout)
}
