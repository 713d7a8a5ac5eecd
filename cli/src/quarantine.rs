//! `sguard quarantine`.

use anyhow::Result;
use serde_json::json;
use sguard_access::caller::require_root;
use sguard_monitor::admin_quarantine;
use sguard_slurm::Node;

use crate::{Output, parse};

#[derive(clap::Args)]
#[command(after_help = "If you run this on the node itself, the node cuts its users off and \
                        saves its evidence at once, even while slurmctld is down.")]
pub struct Arguments {
    /// One node, by its name in slurm.conf
    #[arg(value_parser = parse::node)]
    node: String,
    /// Why, for the audit log. The node's drain reason does not show this text
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// End the quarantine. The evidence is kept
    #[arg(long)]
    release: bool,
}

pub fn run(Arguments { node, reason, release }: &Arguments, out: &mut Output) -> Result<bool> {
    require_root()?;
    let report = admin_quarantine::run(&Node::named(node), *release, reason.as_deref())?;
    let document = json!({ "node": node, "done": report.is_done, "steps": report.messages });
    out.print(&document, report.messages.iter().map(|it| format!("sguard: {it}")))?;
    report.error.map_or(Ok(report.is_done), Err)
}
