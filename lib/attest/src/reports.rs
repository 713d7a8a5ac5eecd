//! A stored copy of the nodes' reports, so that a job's start need not list all nodes.
//!
//! A report changes only when a command updates the node, or when its slurmd registers, as it must
//! after a reboot. slurmctld counts both. So the copy is current for as long as those counts stand
//! still, whether or not `sguard-controld` is running. slurmctld also counts an update that it
//! refuses, which costs the next caller a needless list.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sguard_slurm::{Activity, Counters, Error, NodeReport};
use sguard_slurm_config::SlurmConf;
use sguard_state::files::Replace;
use sguard_state::format::NODE_REPORTS;
use sguard_state::paths;

#[derive(Serialize, Deserialize)]
pub struct StoredReports {
    counted_since: i64,
    count: u64,
    nodes: BTreeMap<String, NodeReport>,
}

/// Every node's report, as slurmctld has it. Root must give SlurmUser as the copy's `owner`.
pub fn current(
    conf: &SlurmConf,
    owner: Option<u32>,
) -> Result<BTreeMap<String, NodeReport>, Error> {
    // Read before the nodes, so that a change in between outdates the copy.
    let Some(counters) = Counters::read().ok().filter(|counters| counters.since != 0) else {
        return NodeReport::all();
    };
    let count = counters.count(Activity::NodeChanges) + counters.count(Activity::Registrations);
    let file = paths::node_reports(conf);
    let stored = NODE_REPORTS.read::<StoredReports>(&file).ok().flatten();
    if let Some(it) = stored.filter(|it| (it.counted_since, it.count) == (counters.since, count)) {
        return Ok(it.nodes);
    }
    let new = StoredReports { counted_since: counters.since, count, nodes: NodeReport::all()? };
    // Without the copy, the next caller merely lists the nodes too.
    let _ = NODE_REPORTS.write(&file, &new, Replace { durable: false, owner });
    Ok(new.nodes)
}
