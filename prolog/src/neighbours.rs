//! Who else is on the node. `OverSubscribe=FORCE` and suspend preemption defeat `--exclusive`, and
//! shards and MPS put several jobs on one GPU.

use sguard_slurm::Node;
use sguard_state::job_record::{self, JobRecord, Stored, Verdict};
use sguard_types::Isolation;

use crate::stop::Stop;

/// Saves `record` first, so that of two prologs that run at once at least one sees the other.
pub fn check(record: &JobRecord, node: &Node) -> Result<(), Stop> {
    let unsure = |error: &dyn std::fmt::Display| {
        Stop::host("this node cannot tell who else is on it", error)
    };
    record.save().map_err(|error| unsure(&error))?;
    let mut rivals = Vec::new();
    let all = job_record::list().map_err(|error| unsure(&error))?;
    for stored in all.into_iter().filter(|stored| stored.run.job != record.run.job) {
        let found = stored
            .read()
            .transpose()
            .or_else(|| Stored { has_ended: true, ..stored }.read().transpose());
        let found = found.transpose().map_err(|error| unsure(&error))?;
        let Some(other) = found.filter(|other| !matches!(other.verdict, Verdict::Refused(_)))
        else {
            continue;
        };
        let shares_gpu = record.gpus.iter().any(|gpu| other.gpus.contains(gpu));
        // Running or not, it has not been wiped.
        if shares_gpu && other.gpu_wipe.is_some() {
            return Err(Stop::Neighbour);
        }
        if !stored.has_ended && (clash(record, &other) || (shares_gpu && record.gpu_wipe.is_some()))
        {
            rivals.push(other.run);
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
        Isolation::Shared => false,
        Isolation::Class => own.class != other.class,
        Isolation::Node => true,
    }
}
