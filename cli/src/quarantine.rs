//! `sguard quarantine`: takes a node that may be compromised out of service, and keeps its evidence.

use anyhow::{Context, Result, bail};
use serde_json::json;
use sguard_access::caller::require_root;
use sguard_audit::event::NodeStep;
use sguard_audit::{Event, Outcome};
use sguard_incident::hook::Notifier;
use sguard_incident::notice::Notice;
use sguard_incident::quarantine as local;
use sguard_monitor::quarantine::{self, Stage};
use sguard_slurm::Node;
use sguard_sys::invoker;
use sguard_types::text::printable;

use crate::Output;

#[derive(clap::Args)]
#[command(after_help = "On the node itself, all of it happens at once and without slurmctld.")]
pub struct Arguments {
    /// One node, by its name in slurm.conf
    #[arg(value_parser = one_node)]
    node: String,
    /// Why. Only the audit log gets it
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// End the quarantine. The evidence stays
    #[arg(long)]
    release: bool,
}

fn one_node(typed: &str) -> Result<String, &'static str> {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_.".contains(it);
    let is_one = typed.starts_with(char::is_alphanumeric) && typed.chars().all(is_plain);
    is_one.then(|| typed.to_owned()).ok_or("name one node")
}

pub fn run(arguments: &Arguments, out: &mut Output) -> Result<bool> {
    require_root()?;
    let node = Node::named(&arguments.node);
    let is_here = Node::of_this_host()?.as_ref() == Some(&node);
    let mut steps = Vec::new();
    let done = match arguments.release {
        true => release(&node, is_here, &mut steps),
        false => begin(&node, is_here, &mut steps),
    };

    let (notifier, policy) = (Notifier::default(), sguard_policy_file::load_on_node().ok());
    let reason = arguments.reason.as_ref().map(|text| printable(text, 1000));
    let mut recorded = Ok(());
    for step in &mut steps {
        (step.details.admin, step.details.reason) = (Some(invoker::admin()), Some(reason.clone()));
        recorded = recorded.and(step.record());
        notifier.queue_hook(step.clone(), policy.as_ref());
    }
    let is_well = done.is_ok() && steps.iter().all(|step| step.outcome == Outcome::Success);
    let messages = Vec::from_iter(steps.iter().map(|step| &step.message));
    match out.json {
        true => {
            out.document(&json!({ "node": node.name(), "done": is_well, "steps": messages }))?
        }
        false => messages.iter().try_for_each(|it| out.line(format_args!("sguard: {it}")))?,
    }
    done.and(recorded.context("that is not in the audit log")).map(|()| is_well)
}

fn begin(node: &Node, is_here: bool, steps: &mut Vec<Notice>) -> Result<()> {
    let step = |event, message| Notice::new(Event::Quarantine, event, node.name(), message);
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
        message += "; it cuts its users off and keeps its evidence within 11 minutes, or at once if you run this there. Until then a resume or another reason cancels that";
    }
    steps.push(step(NodeStep::Quarantine, message));
    for (job, error) in quarantine::suspend_jobs(node)? {
        let notice = match error {
            None => step(NodeStep::Suspend, format!("job {job} is suspended")),
            Some(error) => step(NodeStep::Suspend, format!("job {job} runs on: {error}")).failed(),
        };
        steps.push(notice.for_job(job));
    }
    Ok(())
}

fn release(node: &Node, is_here: bool, steps: &mut Vec<Notice>) -> Result<()> {
    let words = match Stage::of(&node.state()?) {
        // Its jobs are still suspended if a resume has cancelled the request.
        None if !(is_here && local::is_on() || quarantine::has_suspended_jobs(node)?) => {
            bail!("{node} is not quarantined")
        }
        Some(Stage::Secured | Stage::Lifting) if !is_here => {
            quarantine::set(node, Some(Stage::Lifting))?;
            "is to be released; its sguard-healthd does that within two minutes"
        }
        _ => {
            if is_here && local::is_on() {
                // First, or the daemon would take the entry for a new quarantine's.
                quarantine::set(node, Some(Stage::Lifting))?;
                steps.push(quarantine::lifted(node, &local::lift()));
            }
            quarantine::finish_lifting(node)?;
            "is released"
        }
    };
    steps.push(Notice::new(
        Event::Quarantine,
        NodeStep::Release,
        node.name(),
        format!("{node} {words}"),
    ));
    Ok(())
}
