//! What `sguard quarantine` does, on the node itself or on any other host.

use anyhow::{Result, anyhow, bail};
use sguard_audit::Outcome;
use sguard_audit::event::NodeStep;
use sguard_incident::hook::Notifier;
use sguard_incident::notice::Notice;
use sguard_incident::quarantine as local;
use sguard_slurm::Node;
use sguard_sys::invoker;
use sguard_types::text::printable;

use crate::quarantine::{self, Stage, step};

/// The steps that were taken. There can be some even after an error.
pub struct Report {
    pub messages: Vec<String>,
    pub is_done: bool,
    pub error: Option<anyhow::Error>,
    /// Runs the site's hook for each step when it is dropped.
    _notifier: Notifier,
}

/// Begins or ends the quarantine, and then records each step and runs the site's hook for it. The
/// records come last, so that a full audit log cannot delay a quarantine.
pub fn run(node: &Node, is_release: bool, reason: Option<&str>) -> Result<Report> {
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
    let recorded = recorded.map_err(|it| anyhow!("these steps are not in the audit log: {it}"));
    Ok(Report {
        is_done: result.is_ok() && steps.iter().all(|step| step.outcome == Outcome::Success),
        messages: steps.into_iter().map(|step| step.message).collect(),
        error: result.and(recorded).err(),
        _notifier: notifier,
    })
}

fn begin(node: &Node, is_here: bool, steps: &mut Vec<Notice>) -> Result<()> {
    if is_here {
        steps.push(quarantine::secure(node));
    }
    let stage = Stage::of(&node.state()?);
    let is_secured = if is_here { local::is_on() } else { stage == Some(Stage::Secured) };
    quarantine::set(node, Some(if is_secured { Stage::Secured } else { Stage::Asked }))?;
    let mut message = format!("{node} is quarantined, and takes no job");
    if !is_secured {
        message += "; the node cuts its users off and saves its evidence within 11 minutes, or at once if you run this there. Until then, a resume or a new drain reason cancels the quarantine";
    }
    steps.push(step(node, NodeStep::Quarantine, message));
    steps.extend(quarantine::suspend_jobs(node)?);
    Ok(())
}

fn release(node: &Node, is_here: bool, steps: &mut Vec<Notice>) -> Result<()> {
    let words = match Stage::of(&node.state()?) {
        // If a resume has cancelled the request, the node's jobs are still suspended.
        None if !(is_here && local::is_on()) && quarantine::suspended_jobs(node)?.is_empty() => {
            bail!("{node} is not quarantined")
        }
        Some(Stage::Secured | Stage::Lifting) if !is_here => {
            quarantine::set(node, Some(Stage::Lifting))?;
            "is to be released; its sguard-healthd does that within two minutes"
        }
        _ => {
            if is_here && local::is_on() {
                // This comes first, or the daemon would take the drain reason for a new quarantine.
                quarantine::set(node, Some(Stage::Lifting))?;
                steps.push(quarantine::lift(node));
            }
            quarantine::finish_lifting(node)?;
            "is released"
        }
    };
    steps.push(step(node, NodeStep::Release, format!("{node} {words}")));
    Ok(())
}
