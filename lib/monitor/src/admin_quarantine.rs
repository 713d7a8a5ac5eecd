//! What `sguard quarantine` does, on the node itself or on any other host.

use std::io;

use sguard_audit::event::NodeStep;
use sguard_audit::{Event, Outcome};
use sguard_incident::hook::Notifier;
use sguard_incident::notice::Notice;
use sguard_incident::quarantine as local;
use sguard_slurm::Node;
use sguard_sys::invoker;
use sguard_types::text::printable;

use crate::quarantine::{self, Stage};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Slurm(#[from] sguard_slurm::Error),
    #[error("{0} is not quarantined")]
    NotQuarantined(String),
    #[error("these steps are not in the audit log: {0}")]
    NotRecorded(io::Error),
}

/// The steps that were taken. There can be some even after an error.
pub struct Report {
    pub messages: Vec<String>,
    pub is_done: bool,
    pub error: Option<Error>,
    /// Runs the site's hook for each step when it is dropped.
    _notifier: Notifier,
}

/// Begins or ends the quarantine, and then records each step and runs the site's hook for it. The
/// records come last, so that a full audit log cannot delay a quarantine.
pub fn run(node: &Node, is_release: bool, reason: Option<&str>) -> Result<Report, Error> {
    let (is_here, mut steps) = (Node::of_this_host()?.as_ref() == Some(node), Vec::new());
    let result = if is_release { release } else { begin }(node, is_here, &mut steps);

    let (notifier, policy) = (Notifier::default(), sguard_policy_file::load_on_node().ok());
    let mut recorded = Ok(());
    for step in &mut steps {
        step.details.admin = Some(invoker::admin());
        step.details.reason = Some(reason.map(|text| printable(text, 1000)));
        recorded = recorded.and(step.record());
        notifier.queue_hook(step.clone(), policy.as_ref());
    }
    Ok(Report {
        is_done: result.is_ok() && steps.iter().all(|step| step.outcome == Outcome::Success),
        messages: steps.into_iter().map(|step| step.message).collect(),
        error: result.and(recorded.map_err(Error::NotRecorded)).err(),
        _notifier: notifier,
    })
}

fn step(node: &Node, step: NodeStep, message: String) -> Notice {
    Notice::new(Event::Quarantine, step, node.name(), message)
}

fn begin(node: &Node, is_here: bool, steps: &mut Vec<Notice>) -> Result<(), Error> {
    if is_here {
        steps.push(quarantine::secure(node));
    }
    let is_secured = match Stage::of(&node.state()?) {
        _ if is_here => local::is_on(),
        stage => stage == Some(Stage::Secured),
    };
    quarantine::set(node, Some(if is_secured { Stage::Secured } else { Stage::Asked }))?;
    let mut message = format!("{node} is quarantined, and takes no job");
    if !is_secured {
        message += "; the node cuts its users off and saves its evidence within 11 minutes, or at once if you run this there. Until then, a resume or a new drain reason cancels the quarantine";
    }
    steps.push(step(node, NodeStep::Quarantine, message));
    for (job, error) in quarantine::suspend_jobs(node)? {
        let notice = match error {
            None => step(node, NodeStep::Suspend, format!("job {job} is suspended")),
            Some(error) => {
                step(node, NodeStep::Suspend, format!("job {job} runs on: {error}")).failed()
            }
        };
        steps.push(notice.for_job(job));
    }
    Ok(())
}

fn release(node: &Node, is_here: bool, steps: &mut Vec<Notice>) -> Result<(), Error> {
    let words = match Stage::of(&node.state()?) {
        // If a resume has cancelled the request, the node's jobs are still suspended.
        None if !(is_here && local::is_on() || quarantine::has_suspended_jobs(node)?) => {
            return Err(Error::NotQuarantined(node.to_string()));
        }
        Some(Stage::Secured | Stage::Lifting) if !is_here => {
            quarantine::set(node, Some(Stage::Lifting))?;
            "is to be released; its sguard-healthd does that within two minutes"
        }
        _ => {
            if is_here && local::is_on() {
                // This comes first, or the daemon would take the drain reason for a new quarantine.
                quarantine::set(node, Some(Stage::Lifting))?;
                steps.push(quarantine::lifted(node, &local::lift()));
            }
            quarantine::finish_lifting(node)?;
            "is released"
        }
    };
    steps.push(step(node, NodeStep::Release, format!("{node} {words}")));
    Ok(())
}
