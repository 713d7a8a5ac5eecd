//! What slurmctld knows of the cluster as a whole.

use std::collections::BTreeMap;

use sguard_policy::Layout;

use crate::command::{self, given};
use crate::{Error, tres};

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
    ];
    let mut layout = Layout::default();
    for row in command::table("bin/sinfo", fields, &["--Node"])? {
        let [name, host, address, starred, features, gres, default_time, max_time] =
            row.ok_or_else(|| command::unreadable("bin/sinfo"))?;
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
        partition.default_time = default_time.parse().or(max_time.parse()).ok();
    }
    Ok(layout)
}

/// By user id. They come from slurmctld's own cache: that is what it charges a job to, and it
/// lasts while slurmdbd is down.
pub fn default_accounts() -> Result<BTreeMap<u32, String>, Error> {
    let shown = command::stdout("bin/scontrol", &["show", "assoc_mgr", "flags=users"])?;
    let of_user = |line: &str| {
        let (user, rest) = line.strip_prefix("UserName=")?.split_once(") DefAccount=")?;
        let account = given(rest.split_once(" DefWckey=")?.0)?;
        Some((user.rsplit_once('(')?.1.parse().ok()?, account.to_owned()))
    };
    Ok(shown.lines().filter_map(of_user).collect())
}
