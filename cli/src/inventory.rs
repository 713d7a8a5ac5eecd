//! `sguard inventory`.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde_json::json;
use sguard_attest::inventory::{Comparison, NodeInventory, compare_this_node, from_log};
use sguard_audit::{Action, admin};
use sguard_slurm::Node;
use sguard_slurm_config::SlurmConf;
use sguard_state::paths::CENTRAL_DIR;
use sguard_types::text::{counted, printable};

use crate::{Output, parse};

#[derive(clap::Args)]
#[command(after_help = "On a node, the first run records the baseline, and later runs compare \
                        the node with it. On the controller, the command lists all nodes from \
                        the audit log.")]
pub struct Arguments {
    /// Record the node's current parts as its new baseline
    #[arg(long, requires = "reason")]
    pub accept: bool,
    /// Why, for the audit log
    #[arg(long, value_name = "TEXT", requires = "accept", value_parser = parse::text)]
    reason: Option<String>,
}

pub fn run(arguments: &Arguments, out: &mut Output) -> Result<bool> {
    admin::require()?;
    let conf = SlurmConf::here()?;
    match Node::of_this_host()? {
        Some(node) => of_node(&node, &conf, arguments.reason.as_deref(), out),
        None if arguments.accept => bail!("this host is not a compute node; run this on the node"),
        None => of_cluster(&conf, out),
    }
}

fn of_node(node: &Node, conf: &SlurmConf, accept: Option<&str>, out: &mut Output) -> Result<bool> {
    let health = sguard_policy_file::load_on_node().map(|policy| policy.health).unwrap_or_default();
    let comparison = compare_this_node(node, conf, &health, accept)?;
    let Comparison { inventory, recorded_now, gpus_unread } = &comparison;
    let mut lines = vec![format!("sguard: the baseline of {node}:")];
    lines.extend(inventory.parts.iter().map(|(part, value)| format!("  {part:<24}{value}")));
    lines.extend(gpus_unread.iter().map(|it| format!("sguard: the GPUs were not compared: {it}")));
    match recorded_now {
        true => lines.push(format!("sguard: recorded a new baseline for {node}")),
        false => lines.extend(describe(inventory)),
    }
    if !inventory.changes.is_empty() {
        let remedy = "if that is intended, run: sguard inventory --accept --reason TEXT";
        lines.push(format!("sguard: {remedy}"));
    }
    out.print(&comparison, lines)?;
    Ok(inventory.changes.is_empty() && gpus_unread.is_none())
}

fn of_cluster(conf: &SlurmConf, out: &mut Output) -> Result<bool> {
    let dir = Path::new(CENTRAL_DIR);
    ensure!(
        sguard_audit_chain::hosts(dir).is_ok_and(|hosts| !hosts.is_empty()),
        "this host is not a compute node, and has no central log; run this on a node or the primary controller"
    );
    let entries =
        sguard_audit_chain::entries(dir, None, |_, it| it.action() == Action::Inventory)?.0;
    let nodes = from_log(conf, entries.map(|entry| Ok(entry?.record)))?;
    out.print(&json!({ "nodes": nodes }), nodes.iter().flat_map(describe))?;
    Ok(nodes.iter().all(|node| node.changes.is_empty()))
}

fn describe(inventory: &NodeInventory) -> impl Iterator<Item = String> {
    let NodeInventory { node, recorded_at, changes, .. } = inventory;
    let since = recorded_at.map(|time| format!(" of {time:.0}")).unwrap_or_default();
    let state = match (recorded_at, changes.len()) {
        (None, 0) => "has no baseline in the log; run `sguard inventory` there".into(),
        (_, 0) => format!("matches its baseline{since}"),
        (_, count) => format!("has {} from its baseline{since}", counted(count, "change")),
    };
    let changes = changes.iter().map(|change| format!("  {}", printable(&change.to_string(), 400)));
    [format!("sguard: {} {state}", printable(node, 64))].into_iter().chain(changes)
}
