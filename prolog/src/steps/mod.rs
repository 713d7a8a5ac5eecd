//! What the prolog does to the node for a job, in order.

mod firewall;
mod home;
pub mod neighbours;
mod view;

pub use self::view::groups_among;

use std::collections::BTreeSet;
use std::io;
use std::thread::{self, JoinHandle};

use anyhow::Result;
use sguard_confine::file_watch;
use sguard_confine::stores::Arrangement;
use sguard_firewall::Allowed;
use sguard_state::job_record::JobRecord;
use sguard_types::{Isolation, Mode, Protections, Scratch};
use sguard_view::Layers;
use sguard_wipe::scratch::{self, Candidates, Claim, ScratchRequest};
use sguard_wipe::steps::{self as epilog, DESTROY_SCRATCH, REMOVE_FIREWALL, REMOVE_VIEW};

use crate::Start;
use crate::not_started::{NotStarted, because};

/// The first step that fails refuses the job. The epilog runs for a refused job too, and undoes
/// whatever the job record names.
pub const STEPS: &[Step] = &[
    Step { apply: view::find_studies, failure: NO_VIEW, undo: None },
    Step { apply: neighbours::check, failure: UNSURE_OF_NEIGHBOURS, undo: None },
    // Planning notes in the record what the job is to have. It creates only directories that all
    // jobs share.
    Step { apply: firewall::plan, failure: NO_FIREWALL, undo: None },
    Step { apply: view::plan, failure: NO_VIEW, undo: None },
    // The record is on disk before anything that it names exists, so a crash can orphan nothing.
    // It is removed after the receipt, together with the status file.
    Step { apply: save_record, failure: NO_RECORD, undo: None },
    // This one goes on beside the later steps, as the kernel takes a while to verify the programs.
    Step { apply: firewall::start_loading, failure: NO_FIREWALL, undo: Some(&REMOVE_FIREWALL) },
    // This saves the record again, and waits for the disk while the firewall loads.
    Step { apply: plan_scratch, failure: NO_SCRATCH, undo: None },
    Step { apply: create_scratch, failure: NO_SCRATCH, undo: Some(&DESTROY_SCRATCH) },
    Step { apply: view::write_status, failure: NO_VIEW, undo: None },
    // After the scratch and the status file, as it mounts both.
    Step { apply: view::create, failure: NO_VIEW, undo: Some(&REMOVE_VIEW) },
    // In the view, which takes the mounts with it. The home itself is meant to last.
    Step { apply: home::provide, failure: NO_VIEW, undo: None },
    Step { apply: firewall::finish_loading, failure: NO_FIREWALL, undo: None },
    // The daemon stops watching by itself when the record goes.
    Step { apply: wait_for_file_watch, failure: NO_FILE_WATCH, undo: None },
];

const UNSURE_OF_NEIGHBOURS: &str = "this node cannot tell who else is on it";
const NO_FIREWALL: &str = "this node cannot limit the job's network";
const NO_VIEW: &str = "this node cannot confine the job";
const NO_RECORD: &str = "this node cannot record the job";
const NO_SCRATCH: &str = "this node cannot make the job's scratch";
const NO_FILE_WATCH: &str = "this node cannot record the files that the job opens";

/// A shell node's scratch disk is divided for so many.
const MOST_SESSIONS: u32 = 128;

pub struct Step {
    apply: fn(&mut Setup) -> Result<()>,
    /// What the refusal says before the step's error, unless that error is a [`NotStarted`].
    failure: &'static str,
    /// The epilog's step that removes what this one creates. This one runs only if the record
    /// calls for that step, so nothing is created that the epilog would miss.
    undo: Option<&'static epilog::Step>,
}

/// What the steps hand on to each other.
struct Setup<'a> {
    start: Start<'a>,
    protections: &'a Protections,
    record: &'a mut JobRecord,
    firewall_rules: Option<Allowed>,
    /// What the view needs, so that no traffic can avoid the firewall.
    firewall_layers: Layers,
    firewall_loader: Option<JoinHandle<io::Result<()>>>,
    /// The owner's groups, as far as stores depend on them.
    groups: BTreeSet<String>,
    stores: Arrangement,
    scratch_candidates: Option<Candidates<'a>>,
}

pub fn run_all(
    start: Start,
    protections: &Protections,
    record: &mut JobRecord,
) -> Result<Arrangement, NotStarted> {
    let mut setup = Setup {
        start,
        protections,
        record,
        firewall_rules: None,
        firewall_layers: Default::default(),
        firewall_loader: None,
        groups: Default::default(),
        stores: Default::default(),
        scratch_candidates: None,
    };
    for step in STEPS {
        let is_called_for = step.undo.is_none_or(|undo| (undo.is_needed)(setup.record));
        if is_called_for && let Err(error) = (step.apply)(&mut setup) {
            // The thread may still be running, and the epilog must not overtake it.
            let _ = firewall::finish_loading(&mut setup);
            return Err(error.downcast().unwrap_or_else(because(step.failure)));
        }
    }
    Ok(setup.stores)
}

fn save_record(Setup { record, .. }: &mut Setup) -> Result<()> {
    if record.view.is_some() || record.has_firewall || !record.watched.is_empty() {
        record.save()?;
    }
    Ok(())
}

fn plan_scratch(setup: &mut Setup) -> Result<()> {
    let Setup { start: Start { policy, .. }, protections, record, .. } = setup;
    if protections.scratch == Scratch::None {
        return Ok(());
    }
    let limit = policy.scratch_limit(record.class.as_ref());
    let request = ScratchRequest { settings: &policy.scratch, kind: protections.scratch, limit };
    let candidates = request.candidates(record.run, protections.confine)?;
    record.scratch = Some(setup.scratch_candidates.insert(candidates).plan_next()?);
    Ok(record.save()?)
}

/// Tries each method, until one works.
fn create_scratch(setup: &mut Setup) -> Result<()> {
    let claim = claim_without_limit(setup);
    let Setup { start: Start { job, .. }, record, scratch_candidates, .. } = setup;
    while let Some((dir, candidates)) = record.scratch.as_mut().zip(scratch_candidates.as_mut()) {
        let Err(error) = scratch::create(dir, job, claim) else { break };
        candidates.discard(dir, error)?;
        // Cleared first, so that the record names no scratch if no method is left.
        record.scratch = None;
        record.scratch = Some(candidates.plan_next()?);
        record.save()?;
    }
    Ok(())
}

fn claim_without_limit(
    &Setup { start: Start { job, node, conf, .. }, ref record, .. }: &Setup,
) -> Claim {
    let by_cpus = || {
        let own = *job.cpus.get(job.nodes.iter().position(|name| name == node.name())?)?;
        let online = || u32::try_from(thread::available_parallelism().ok()?.get()).ok();
        Some(Claim::ByCpus { own, all: conf.number_of_node("CPUs", node.name()).or_else(online)? })
    };
    match record.isolation {
        _ if record.is_session => Claim::ByCpus { own: 1, all: MOST_SESSIONS },
        Isolation::Node => Claim::All,
        Isolation::User if record.scratch.is_some() => by_cpus().unwrap_or(Claim::Quarter),
        _ => Claim::Quarter,
    }
}

fn wait_for_file_watch(Setup { record, .. }: &mut Setup) -> Result<()> {
    if record.watched.is_empty() {
        return Ok(());
    }
    match file_watch::request_and_wait(record.run) {
        Err(_) if record.mode == Mode::Observe => record.watched.clear(),
        watching => watching?,
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_epilog_runs_each_undo() {
        let of_epilog = Vec::from_iter(epilog::STAGES.concat().into_iter().map(|step| step.name));
        for undo in STEPS.iter().filter_map(|step| step.undo) {
            assert!(of_epilog.contains(&undo.name), "{}", undo.name);
        }
    }
}
