//! `sguard inventory`: a node's parts beside their baseline, or the last word of every node.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use sguard_attest::inventory::{Baseline, Parts, Reading};
use sguard_attest::read_gpus;
use sguard_audit::event::PartChange;
use sguard_audit::{Action, Outcome};
use sguard_slurm::Node;
use sguard_slurm_config::SlurmConf;
use sguard_state::paths::CENTRAL_DIR;
use sguard_types::text::printable;

use crate::{Output, trail};

#[derive(clap::Args)]
#[command(after_help = "On a node, the first run records the baseline and later ones compare. \
                        On the controller it lists all nodes, from the audit log.")]
pub struct Arguments {
    /// Make the parts that the node has now its baseline
    #[arg(long, requires = "reason")]
    pub accept: bool,
    /// Why, for the audit log
    #[arg(long, value_name = "TEXT", requires = "accept", value_parser = trail::some_text)]
    reason: Option<String>,
}

#[derive(Default, Serialize)]
struct Row {
    node: String,
    /// `None` for a node without a baseline.
    recorded_at: Option<Timestamp>,
    parts: Parts,
    changes: Vec<PartChange>,
}

pub fn run(arguments: &Arguments, out: &mut Output) -> Result<bool> {
    trail::require()?;
    let conf = SlurmConf::here()?;
    match Node::of_this_host()? {
        Some(node) => of_node(&node, &conf, arguments.reason.as_deref(), out),
        None if arguments.accept => bail!("this host is no compute node; run that on the node"),
        None => of_cluster(&conf, out),
    }
}

fn of_node(node: &Node, conf: &SlurmConf, reason: Option<&str>, out: &mut Output) -> Result<bool> {
    let health = sguard_policy_file::load_on_node().map(|policy| policy.health).unwrap_or_default();
    let _lock = Baseline::lock()?;
    let now = Reading::take(&read_gpus(node, conf, &health));
    let known = match Baseline::read() {
        Err(_) if reason.is_some() => None,
        known => known.context("to begin anew, use --accept")?,
    };
    let (baseline, is_new) = match known {
        Some(mut known) => {
            known.follow(&now, node)?;
            reason
                .map_or(Ok((known, false)), |_| record(node, &now, reason).map(|it| (it, true)))?
        }
        None => (record(node, &now, reason)?, true),
    };
    let Baseline { recorded_at, parts, changes, .. } = baseline;
    let row = Row { node: node.name().into(), recorded_at: Some(recorded_at), parts, changes };
    if out.json {
        let mut document = json!(row);
        (document["recorded_now"], document["gpus_unread"]) = (is_new.into(), json!(now.unread));
        out.document(&document)?;
    } else {
        row.parts
            .iter()
            .try_for_each(|(part, value)| out.line(format_args!("{part:<24}{value}")))?;
        if let Some(cause) = &now.unread {
            out.line(format_args!("sguard: the GPUs were not compared: {cause}"))?;
        }
        match is_new {
            true => out.line(format_args!("sguard: that is the baseline of {node} from now on"))?,
            false => show(&row, out)?,
        }
        if !row.changes.is_empty() {
            out.line("sguard: if that is meant, run: sguard inventory --accept --reason TEXT")?;
        }
    }
    Ok(row.changes.is_empty() && now.unread.is_none())
}

fn record(node: &Node, now: &Reading, reason: Option<&str>) -> Result<Baseline> {
    if let Some(cause) = &now.unread {
        bail!("a baseline needs the GPUs, which cannot be read: {cause}");
    }
    let why = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
    let message = format!("{node} has a new baseline of {} part(s){why}", now.parts.len());
    let details =
        json!({ "event": "baseline", "node": node.name(), "parts": now.parts, "reason": reason });
    trail::append(Action::Inventory, Outcome::Success, message, details)?;
    let baseline = Baseline::new(now.parts.clone());
    Ok(baseline.save().map(|()| baseline)?)
}

fn of_cluster(conf: &SlurmConf, out: &mut Output) -> Result<bool> {
    let dir = Path::new(CENTRAL_DIR);
    ensure!(
        sguard_audit_chain::hosts(dir).is_ok_and(|hosts| !hosts.is_empty()),
        "this host is no compute node, and has no central log; run this on a node or the primary controller"
    );
    let mut rows = BTreeMap::from_iter(conf.node_names().map(|node| (node, Row::default())));
    for entry in sguard_audit_chain::entries(dir, |_, record| record.action == Action::Inventory)?.0
    {
        let details = entry.record.details.unwrap_or_default();
        let row = rows.entry(details["node"].as_str().unwrap_or(&entry.host).into()).or_default();
        if let Ok(parts) = serde_json::from_value(details["parts"].clone()) {
            (row.parts, row.recorded_at) = (parts, Some(entry.record.time));
        }
        row.changes = serde_json::from_value(details["changes"].clone()).unwrap_or_default();
    }
    let rows = Vec::from_iter(rows.into_iter().map(|(node, row)| Row { node, ..row }));
    if out.json {
        out.document(&json!({ "nodes": rows }))?;
    } else {
        rows.iter().try_for_each(|row| show(row, out))?;
    }
    Ok(rows.iter().all(|row| row.changes.is_empty()))
}

fn show(Row { node, recorded_at, changes, .. }: &Row, out: &mut Output) -> std::io::Result<()> {
    let (node, since) = (printable(node, 64), recorded_at.map(|time| format!(" of {time:.0}")));
    out.line(match (since, changes.len()) {
        (None, 0) => {
            format!("sguard: {node} has no baseline in the log; run `sguard inventory` there")
        }
        (Some(since), 0) => format!("sguard: {node} is as in its baseline{since}"),
        (since, count) => format!(
            "sguard: {node} has {count} change(s) from its baseline{}",
            since.unwrap_or_default()
        ),
    })?;
    changes
        .iter()
        .try_for_each(|change| out.line(format_args!("  {}", printable(&change.to_string(), 400))))
}
