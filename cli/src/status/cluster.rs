//! The cluster at a glance: which nodes are out of service, why, since when, and what comes next.

use std::collections::BTreeMap;
use std::fs::File;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use sguard_health::fleet::{Breaker, NodeStatus, next_step};
use sguard_policy_file::Loaded;
use sguard_setup::obstacles;
use sguard_slurm::Node;
use sguard_state::paths;
use sguard_types::text::{listed, printable};

use super::classes::Readiness;
use crate::Output;

#[derive(Serialize)]
struct Row<'a> {
    node: &'a str,
    standing: NodeStatus,
    reason: &'a str,
    since: Option<Timestamp>,
    next_step: String,
}

pub fn show(out: &mut Output) -> Result<bool> {
    let fleet = Node::all()?;
    // A login host may have no policy, and its limit is then unknown.
    let (loaded, broken) = match Loaded::file(None) {
        Ok(loaded) => (Some(loaded), None),
        Err(error) => {
            let is_here = File::open(paths::policy()).is_ok();
            (Loaded::live(None).ok(), is_here.then(|| printable(&error.to_string(), 1000)))
        }
    };
    let policy = loaded.map(|loaded| loaded.policy);
    let running = || sguard_slurm::running_config().ok();
    let obstacles = policy.as_ref().map(|it| obstacles::by_class(it, running)).unwrap_or_default();
    let classes = Readiness::of_all(policy.as_ref(), &fleet)?;
    let breaker = policy.as_ref().map(|policy| Breaker::of(&fleet, &policy.health));
    let mut counts = BTreeMap::<_, usize>::new();
    let mut rows = Vec::new();
    for (node, state) in &fleet {
        let (standing, reason) = (NodeStatus::of(state), state.reason.as_str());
        *counts.entry(standing).or_default() += 1;
        if standing != NodeStatus::InService {
            let since = state.since.and_then(|second| Timestamp::from_second(second).ok());
            rows.push(Row {
                node,
                standing,
                reason,
                since,
                next_step: next_step(standing, reason),
            });
        }
    }
    rows.sort_by_key(|row| (row.standing, row.since));
    let is_well = !rows.iter().any(|row| row.standing.is_fault())
        && classes.values().all(Readiness::is_well)
        && obstacles.is_empty()
        && broken.is_none();

    if out.json {
        let dirty = rows.iter().filter(|row| row.reason.contains(sguard_wipe::FAULT));
        let drained = BTreeMap::from_iter(dirty.map(|row| (row.node, row.reason)));
        let breaker = breaker.map(
            |it| json!({ "open": it.is_open(), "limit": it.limit, "drained": it.drained.len() }),
        );
        out.document(&json!({
            "nodes": counts, "out": rows, "breaker": breaker, "drained": drained,
            "classes": classes, "obstacles": obstacles, "policy_error": broken,
        }))?;
        return Ok(is_well);
    }
    let counted =
        counts.iter().rev().map(|(standing, count)| format!("{count} {}", standing.name()));
    let counted = Vec::from_iter(counted).join(", ").replace('_', " ");
    out.line(format_args!("sguard: {} node(s): {counted}", fleet.len()))?;
    if let Some(error) = broken {
        out.line(format_args!(
            "sguard: the policy is broken, so jobs go by the last good one, or are refused if there is none: {error}"
        ))?;
    }
    for (class, found) in &obstacles {
        found
            .iter()
            .try_for_each(|it| out.line(format_args!("sguard: class \"{class}\": {it}")))?;
    }
    for (class, readiness) in &classes {
        out.line(format_args!("sguard: class \"{class}\": {readiness}"))?;
    }
    if let Some(Breaker { limit, .. }) = breaker.filter(Breaker::is_open) {
        out.line(format_args!(
            "sguard: the fleet breaker is open: passing faults drain no more than {limit} nodes, so others may be faulty and in service"
        ))?;
    }
    for Row { node, standing, reason, since, next_step } in
        rows.iter().filter(|it| it.standing.is_fault())
    {
        let since = since.map(|time| format!(" since {time}")).unwrap_or_default();
        out.line(format_args!("  {node}: {}{since}", standing.name()))?;
        out.line(format_args!("    why:  {}\n    next: {next_step}", printable(reason, 1000)))?;
    }
    for (standing, words) in
        [(NodeStatus::Other, "out of service, and not by sguard"), (NodeStatus::Spare, "spares")]
    {
        if counts.contains_key(&standing) {
            let nodes = rows.iter().filter(|row| row.standing == standing).map(|row| row.node);
            out.line(format_args!("  {words}: {}", listed(nodes)))?;
        }
    }
    Ok(is_well)
}
