//! Checks that the job may share the node and its GPUs with the jobs that are there.
//! `OverSubscribe=FORCE` and suspend preemption defeat `--exclusive`, and shards and MPS put
//! several jobs on one GPU.

use sguard_state::job_record::{self, JobRecord, RecordFile, Verdict};
use sguard_types::Isolation;

use super::setup::{Outcome, Setup};
use crate::not_started::NotStarted;

const UNSURE: &str = "this node cannot tell who else is on it";

/// Saves the job's record first, so that of two prologs that run at once, at least one sees the
/// other.
pub fn check(Setup { start, record, .. }: &mut Setup) -> Outcome {
    if !start.policy.enforces_any() {
        return Ok(());
    }
    record.save().map_err(NotStarted::because(UNSURE))?;
    let mut conflicting = Vec::new();
    let all = job_record::list().map_err(NotStarted::because(UNSURE))?;
    for file in all.into_iter().filter(|file| file.run.job != record.run.job) {
        let found = file
            .read()
            .transpose()
            .or_else(|| RecordFile { has_ended: true, ..file }.read().transpose());
        let found = found.transpose().map_err(NotStarted::because(UNSURE))?;
        let Some(other) = found.filter(|other| !matches!(other.verdict, Verdict::Refused(_)))
        else {
            continue;
        };
        let shares_gpu = record.gpus.iter().any(|gpu| other.gpus.contains(gpu));
        // Whether or not the other job still runs, the GPU has not been wiped.
        if shares_gpu && other.gpu_wipe.is_some() {
            return Err(NotStarted::SharedNode);
        }
        if !file.has_ended
            && (may_not_share_node(record, &other) || (shares_gpu && record.gpu_wipe.is_some()))
        {
            conflicting.push(other.run);
        }
    }
    if conflicting.is_empty() {
        return Ok(());
    }
    // A record outlasts its job if the epilog was lost.
    let running = start.node.jobs().map_err(NotStarted::because(UNSURE))?;
    if conflicting.iter().any(|&run| running.includes(run)) {
        Err(NotStarted::SharedNode)
    } else {
        Ok(())
    }
}

fn may_not_share_node(own: &JobRecord, other: &JobRecord) -> bool {
    match own.isolation.max(other.isolation) {
        Isolation::Shared => false,
        Isolation::Class => own.class != other.class,
        Isolation::Node => true,
    }
}
