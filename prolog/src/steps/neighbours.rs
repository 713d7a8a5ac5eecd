//! Checks that the job may share the node and its GPUs with the jobs that are there.
//! `OverSubscribe=FORCE` and suspend preemption defeat `--exclusive`, and shards and MPS put
//! several jobs on one GPU.

use anyhow::{Result, ensure};
use sguard_slurm::patiently;
use sguard_state::job_record::{JobRecord, RecordDir, RecordFile, Verdict};
use sguard_state::status;
use sguard_sys::landlock;
use sguard_types::Isolation;

use super::Setup;
use crate::not_started::{NotStarted, unanswered};

/// Saves the record first, so that of two prologs that run at once, at least one sees the other.
pub(super) fn check(Setup { start, record, .. }: &mut Setup) -> Result<()> {
    if !start.policy.enforces_any() {
        return Ok(());
    }
    record.save()?;
    let dir = RecordDir::open()?;
    for file in dir.list()?.into_iter().filter(|file| file.run.job != record.run.job) {
        let read_ended = || dir.read(RecordFile { has_ended: true, ..file }).transpose();
        let found = dir.read(file).transpose().or_else(read_ended).transpose()?;
        let is_refused = |other: &JobRecord| matches!(other.verdict, Verdict::Refused(_));
        let Some(other) = found.filter(|other| !is_refused(other)) else { continue };
        let shares_gpu = record.gpus.iter().any(|gpu| other.gpus.contains(gpu));
        // Whether or not the other job still runs, the GPU has not been wiped.
        ensure!(!shares_gpu || other.gpu_wipe.is_none(), NotStarted::SharedNode);
        let would_wipe_its_gpu = shares_gpu && record.gpu_wipe.is_some();
        let may_share = may_share_node(record, &other);
        if !file.has_ended && (!may_share || would_wipe_its_gpu) {
            // A record outlasts its job if the epilog was lost.
            let is_there = other.is_protected() && status::has_steps(other.run)
                || patiently(|| start.node.has_run(other.run)).map_err(unanswered)?;
            let is_other_users_session = other.is_session && other.uid != record.uid;
            let reason = match record.is_session && is_other_users_session {
                true => NotStarted::ShellNodeTaken,
                false => NotStarted::SharedNode,
            };
            ensure!(!is_there, reason);
        }
    }
    Ok(())
}

pub fn may_share_node(job: &JobRecord, other: &JobRecord) -> bool {
    let are_peers =
        (job.uid, &job.class, &job.studies) == (other.uid, &other.class, &other.studies);
    match job.isolation.max(other.isolation) {
        // A session is cut off from other users' processes. No other job is.
        _ if job.is_session && other.is_session => {
            are_peers || job.uid != other.uid && landlock::is_available()
        }
        _ if job.is_session || other.is_session => false,
        Isolation::Shared => true,
        Isolation::Class => job.class == other.class,
        Isolation::User => are_peers,
        Isolation::Node => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn under_user_isolation_only_peers_share_a_node() {
        let sample = include_str!("../../../tests/formats/job-record-5.json");
        let mut job: JobRecord = serde_json::from_str(sample).unwrap();
        let other_user = |it: &mut JobRecord| it.uid += 1;
        let changes: [fn(&mut JobRecord); 4] =
            [|it| it.class = None, |it| it.studies.clear(), |it| it.is_session ^= true, other_user];
        for is_session in [false, true] {
            job.is_session = is_session;
            let may_share = changes.map(|change| {
                let mut other = job.clone();
                change(&mut other);
                may_share_node(&job, &other)
            });
            assert!(may_share_node(&job, &job));
            assert_eq!(may_share, [false, false, false, is_session && landlock::is_available()]);
        }
    }
}
