//! Gives the job its scratch, by the first method that works.

use std::io;

use sguard_types::{Isolation, Scratch};
use sguard_wipe::scratch::{self, Owner, ScratchRequest};

use super::setup::{Outcome, Setup};
use crate::not_started::NotStarted;

const FAILED: &str = "this node cannot make the job's scratch";

pub fn plan(setup: &mut Setup) -> Outcome {
    let (policy, protections) = (setup.start.policy, setup.protections);
    if protections.scratch == Scratch::None {
        return Ok(());
    }
    let limit = policy.scratch_limit(setup.record.class.as_ref());
    let request = ScratchRequest { settings: &policy.scratch, kind: protections.scratch, limit };
    let planned = (request.candidates(setup.record.run, protections.confine))
        .and_then(|candidates| setup.scratch_candidates.insert(candidates).plan_next());
    setup.record.scratch = Some(planned.map_err(NotStarted::because(FAILED))?);
    setup.record.save().map_err(NotStarted::because(FAILED))
}

pub fn create(setup: &mut Setup) -> Outcome {
    try_each_method(setup).map_err(NotStarted::because(FAILED))
}

fn try_each_method(
    Setup { start, protections, record, scratch_candidates, .. }: &mut Setup,
) -> io::Result<()> {
    let has_whole_node = protections.isolation == Isolation::Node;
    let owner = Owner { uid: start.job.uid, gid: start.job.gid, has_whole_node };
    while let Some((dir, candidates)) = record.scratch.as_mut().zip(scratch_candidates.as_mut()) {
        let Err(error) = scratch::create(dir, owner) else { break };
        candidates.failures.push(error.to_string());
        scratch::discard(dir)?;
        // Cleared first, so that the record names no scratch if no method is left.
        record.scratch = None;
        record.scratch = Some(candidates.plan_next()?);
        record.save()?;
    }
    Ok(())
}
