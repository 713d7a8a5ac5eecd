//! What the prolog does to the node for a job, in order.

mod firewall;
mod neighbours;
mod scratch;
mod setup;
mod view;

use std::collections::BTreeMap;

use sguard_confine::file_watch;
use sguard_state::job_record::JobRecord;
use sguard_types::{Access, Mode, Protections};
use sguard_wipe::steps as epilog;
use sguard_wipe::steps::{DESTROY_SCRATCH, REMOVE_FIREWALL, REMOVE_VIEW};

use self::setup::{Outcome, Setup};
use crate::not_started::NotStarted;
use crate::start::Start;

/// The first step that fails refuses the job. The epilog runs for a refused job too, and undoes
/// whatever the job record names.
pub const STEPS: &[Step] = &[
    Step { apply: neighbours::check, undo: None },
    // Planning notes in the record what the job is to have. It creates only directories that all
    // jobs share.
    Step { apply: firewall::plan, undo: None },
    Step { apply: view::plan, undo: None },
    // The record is on disk before anything that it names exists, so a crash can orphan nothing.
    // It is removed after the receipt, together with the status file.
    Step { apply: save_record, undo: None },
    // This one goes on beside the later steps, as the kernel takes a while to verify the programs.
    Step { apply: firewall::start_loading, undo: Some(&REMOVE_FIREWALL) },
    // This saves the record again, and waits for the disk while the firewall loads.
    Step { apply: scratch::plan, undo: None },
    Step { apply: scratch::create, undo: Some(&DESTROY_SCRATCH) },
    Step { apply: view::write_status, undo: None },
    // After the scratch and the status file, as it mounts both.
    Step { apply: view::create, undo: Some(&REMOVE_VIEW) },
    Step { apply: firewall::finish_loading, undo: None },
    // The daemon stops watching by itself when the record goes.
    Step { apply: wait_for_file_watch, undo: None },
];

pub struct Step {
    apply: fn(&mut Setup) -> Outcome,
    /// The epilog's step that removes what this one creates. This one runs only if the record
    /// calls for that step, so nothing is created that the epilog would miss.
    undo: Option<&'static epilog::Step>,
}

/// The stores that a job can reach, by their names.
pub struct OpenStores {
    pub named: BTreeMap<String, Access>,
    /// Those that are ordinary directories to the job.
    pub others: Vec<String>,
}

pub fn run_all(
    start: Start,
    protections: &Protections,
    record: &mut JobRecord,
) -> Result<OpenStores, NotStarted> {
    let mut setup = Setup {
        start,
        protections,
        record,
        firewall_rules: None,
        firewall_layers: Default::default(),
        firewall_loader: None,
        stores: Default::default(),
        scratch_candidates: None,
    };
    let applied = STEPS.iter().try_for_each(|step| {
        let is_called_for = step.undo.is_none_or(|undo| (undo.is_needed)(setup.record));
        if is_called_for { (step.apply)(&mut setup) } else { Ok(()) }
    });
    // After a failure the thread may still be running, and the epilog must not overtake it.
    applied.and(firewall::finish_loading(&mut setup))?;
    Ok(OpenStores { named: setup.stores.names, others: setup.stores.others })
}

fn save_record(Setup { record, .. }: &mut Setup) -> Outcome {
    let names_something =
        record.view.is_some() || record.has_firewall || !record.watched.is_empty();
    if !names_something {
        return Ok(());
    }
    record.save().map_err(NotStarted::because("this node cannot record the job"))
}

fn wait_for_file_watch(Setup { record, .. }: &mut Setup) -> Outcome {
    if record.watched.is_empty() {
        return Ok(());
    }
    let watching = file_watch::wait_for_answer(record.run);
    if watching.is_err() && record.mode == Mode::Observe {
        record.watched.clear();
        return Ok(());
    }
    watching.map_err(NotStarted::because("this node cannot record the files that the job opens"))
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
