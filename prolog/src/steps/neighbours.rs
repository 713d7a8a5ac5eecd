//! Checks that the job may share the node and its GPUs with the jobs that are there.
//! `OverSubscribe=FORCE` and suspend preemption defeat `--exclusive`, and shards and MPS put
//! several jobs on one GPU.

use anyhow::{Result, ensure};
use sguard_state::job_record::{self, JobRecord, RecordFile, Verdict};
use sguard_types::Isolation;

use super::Setup;
use crate::not_started::NotStarted;

/// Saves the record first, so that of two prologs that run at once, at least one sees the other.
pub fn check(Setup { start, record, .. }: &mut Setup) -> Result<()> {
    if !start.policy.enforces_any() {
        return Ok(());
    }
    record.save()?;
    let mut conflicting = Vec::new();
    for file in job_record::list()?.into_iter().filter(|file| file.run.job != record.run.job) {
        let read_ended = || RecordFile { has_ended: true, ..file }.read().transpose();
        let found = file.read().transpose().or_else(read_ended).transpose()?;
        let is_refused = |other: &JobRecord| matches!(other.verdict, Verdict::Refused(_));
        let Some(other) = found.filter(|other| !is_refused(other)) else { continue };
        let shares_gpu = record.gpus.iter().any(|gpu| other.gpus.contains(gpu));
        // Whether or not the other job still runs, the GPU has not been wiped.
        ensure!(!shares_gpu || other.gpu_wipe.is_none(), NotStarted::SharedNode);
        let would_wipe_its_gpu = shares_gpu && record.gpu_wipe.is_some();
        if !file.has_ended && (may_not_share_node(record, &other) || would_wipe_its_gpu) {
            conflicting.push(other.run);
        }
    }
    if !conflicting.is_empty() {
        // A record outlasts its job if the epilog was lost.
        let running = start.node.jobs()?;
        ensure!(!conflicting.iter().any(|&run| running.includes(run)), NotStarted::SharedNode);
    }
    Ok(())
}

fn may_not_share_node(own: &JobRecord, other: &JobRecord) -> bool {
    match own.isolation.max(other.isolation) {
        Isolation::Shared => false,
        Isolation::Class => own.class != other.class,
        Isolation::Node => true,
    }
}
