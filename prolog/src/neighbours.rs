//! Who else is on the node. `OverSubscribe=FORCE` and suspend preemption defeat `--exclusive`.

use sguard_host::job_record::{self, JobRecord, Verdict};
use sguard_policy::Isolation;
use sguard_slurm::Node;

use crate::stop::Stop;

/// Saves `record` first, so that of two prologs that run at once at least one sees the other.
pub fn check(record: &JobRecord, node: &Node) -> Result<(), Stop> {
    let unsure = |error: &dyn std::fmt::Display| {
        Stop::host("this node cannot tell who else is on it", error)
    };
    record.save().map_err(|error| unsure(&error))?;
    let mut rivals = Vec::new();
    for stored in job_record::list().map_err(|error| unsure(&error))? {
        if !stored.has_ended && stored.run.job != record.run.job {
            let other = stored.read().map_err(|error| unsure(&error))?;
            rivals.extend(other.filter(|other| clash(record, other)).map(|other| other.run));
        }
    }
    if rivals.is_empty() {
        return Ok(());
    }
    // A record outlasts its job if the epilog was lost.
    let running = node.jobs().map_err(|error| unsure(&error))?;
    if rivals.iter().any(|&run| running.includes(run)) { Err(Stop::Neighbour) } else { Ok(()) }
}

fn clash(own: &JobRecord, other: &JobRecord) -> bool {
    match own.isolation.max(other.isolation) {
        _ if matches!(other.verdict, Verdict::Refused(_)) => false,
        // Shards and MPS put several jobs on a GPU, and a wipe must have all of it.
        _ if (own.gpu_wipe.is_some() || other.gpu_wipe.is_some())
            && own.gpus.iter().any(|gpu| other.gpus.contains(gpu)) =>
        {
            true
        }
        Isolation::Shared => false,
        Isolation::Class => own.class != other.class,
        Isolation::Node => true,
    }
}
