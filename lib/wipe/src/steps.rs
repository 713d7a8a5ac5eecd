//! What happens after a job, in order. Each step of the prolog names the one here that undoes it.

use std::time::Duration;
use std::{io, thread};

use sguard_confine::firewall_log;
use sguard_state::job_record::JobRecord;
use sguard_sys::thread::or_resume_panic;

use crate::receipt::{Done, DraftReceipt};
use crate::{By, deletion, scratch, strays};

/// The stages run in this order, and the steps of one stage run at the same time.
pub const STAGES: [&[&Step]; 3] = [
    // A process that outlives the job keeps the view and the scratch in use.
    &[&KILL_PROCESSES],
    // The view holds a mount of the scratch.
    &[&REMOVE_VIEW],
    &[&DESTROY_SCRATCH, &WIPE_GPUS, &REMOVE_FIREWALL],
];

/// Each is safe to run again, and after a prolog that was killed at any point.
pub struct Step {
    /// What a receipt calls the step if it fails.
    pub name: &'static str,
    /// Whether the job's record names anything for this step to undo.
    pub is_needed: fn(&JobRecord) -> bool,
    run: fn(&JobRecord) -> Done,
    /// While a process of the job is left, its view and firewall must stay in place: the next try
    /// recognises the process by the view, and the firewall keeps it off the network.
    needs_processes_gone: bool,
}

pub const KILL_PROCESSES: Step = Step {
    name: "processes",
    is_needed: |_| true,
    run: |job| Done::Processes(if job.is_protected() { strays::kill(job) } else { Ok(0) }),
    needs_processes_gone: false,
};

pub const REMOVE_VIEW: Step = Step {
    name: "namespaces",
    is_needed: |job| job.view.is_some(),
    run: |job| Done::Removal(sguard_view::destroy(job.run)),
    needs_processes_gone: true,
};

pub const DESTROY_SCRATCH: Step = Step {
    name: "scratch",
    is_needed: |job| job.scratch.is_some(),
    run: |job| Done::Scratch(job.scratch.as_ref().map(scratch::destroy)),
    needs_processes_gone: true,
};

pub const WIPE_GPUS: Step = Step {
    name: "GPUs",
    is_needed: |job| job.gpu_wipe.is_some(),
    run: wipe_gpus,
    needs_processes_gone: false,
};

pub const REMOVE_FIREWALL: Step = Step {
    name: "firewall",
    is_needed: |job| job.has_firewall,
    run: |job| Done::RecordedRemoval(firewall_log::record_and_remove(job)),
    needs_processes_gone: true,
};

/// Goes on after a step that fails, and writes the receipt. Gives the receipt's message.
pub(crate) fn run_all(job: &JobRecord, by: By) -> io::Result<String> {
    let mut receipt = DraftReceipt::new(job, by);
    for stage in STAGES {
        let needed = stage.iter().copied().filter(|step| (step.is_needed)(job));
        let can_run = |step: &&Step| receipt.are_processes_gone() || !step.needs_processes_gone;
        let steps = Vec::from_iter(needed.filter(can_run));
        for (step, mut done) in steps.iter().zip(run_together(&steps, job)) {
            if matches!(done, Done::RecordedRemoval(Err(_))) && receipt.is_clean() {
                free_space(job);
                done = (step.run)(job);
            }
            receipt.add(step.name, done);
        }
    }
    receipt.write(|| free_space(job))
}

fn run_together(steps: &[&Step], job: &JobRecord) -> Vec<Done> {
    let Some((first, others)) = steps.split_first() else { return Vec::new() };
    thread::scope(|scope| {
        let others = Vec::from_iter(others.iter().map(|step| scope.spawn(|| (step.run)(job))));
        let others = others.into_iter().map(|thread| or_resume_panic(thread.join()));
        [(first.run)(job)].into_iter().chain(others).collect()
    })
}

fn wipe_gpus(job: &JobRecord) -> Done {
    let results = job.gpu_wipe.iter().flat_map(|wipe| {
        let timeout = Duration::from_secs(wipe.timeout_seconds.into());
        sguard_gpu::worker::wipe(&wipe.uuids, wipe.min_coverage_percent, timeout)
    });
    Done::Gpus(results.collect())
}

/// On a full disk, wiped scratch may be holding the room that the last audit records need.
fn free_space(job: &JobRecord) {
    let _ = job.scratch.as_ref().map(scratch::free_space);
    let _ = deletion::delete_all();
}
