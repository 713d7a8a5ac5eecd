//! The cluster at a glance: which nodes are out of service, why, since when, and what comes next.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use rustix::fs::{Access, access};
use serde::Serialize;
use serde_json::json;
use sguard_attest::readiness::Readiness;
use sguard_health::fleet::{Breaker, NodeStatus, next_step};
use sguard_policy_file::Loaded;
use sguard_setup::obstacles;
use sguard_slurm::{Comment, Node};
use sguard_state::paths;
use sguard_types::drain::{NodeState, WIPE_FAILED};
use sguard_types::text::{counted, listed, printable};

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
    // A login host may have no policy, and the fleet breaker's limit is then unknown.
    let (loaded, broken) = match Loaded::file(None) {
        Ok(loaded) => (Some(loaded), None),
        Err(error) => {
            let is_here = access(paths::policy(), Access::READ_OK).is_ok();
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
            let next_step = next_step(standing, reason);
            rows.push(Row { node, standing, reason, since, next_step });
        }
    }
    rows.sort_by_key(|row| (row.standing, row.since));
    // A node in service can still have a start fault, for some of its classes.
    let in_service =
        fleet.iter().filter(|(_, state)| NodeStatus::of(state) == NodeStatus::InService);
    let note = |state: &NodeState| Comment::new(state.comment.as_str()).note().map(String::from);
    let start_faults =
        BTreeMap::from_iter(in_service.filter_map(|(node, it)| Some((node, note(it)?))));
    let is_well = start_faults.is_empty()
        && !rows.iter().any(|row| row.standing.is_fault())
        && classes.values().all(Readiness::is_well)
        && obstacles.is_empty()
        && broken.is_none();

    let unwiped = rows.iter().filter(|row| row.reason.contains(WIPE_FAILED));
    let document = json!({
        "nodes": counts,
        "out": rows,
        "breaker": breaker.as_ref().map(|it| json!({ "open": it.is_open(), "limit": it.limit, "drained": it.drained.len() })),
        "drained": BTreeMap::from_iter(unwiped.map(|row| (row.node, row.reason))),
        "start_faults": start_faults,
        "classes": classes,
        "obstacles": obstacles,
        "policy_error": broken,
    });
    let by_status =
        counts.iter().rev().map(|(&status, count)| format!("{count} {}", label(status)));
    let mut lines =
        vec![format!("sguard: {}: {}", counted(fleet.len(), "node"), listed(by_status))];
    lines.extend(broken.map(|error| format!(
        "sguard: the policy is broken, so jobs go by the last good one, or are refused if there is none: {error}"
    )));
    for (class, found) in &obstacles {
        lines.extend(found.iter().map(|it| format!("sguard: class \"{class}\": {it}")));
    }
    lines.extend(
        classes.iter().map(|(class, it)| format!("sguard: class \"{class}\": {}", describe(it))),
    );
    lines.extend(breaker.filter(Breaker::is_open).map(|Breaker { limit, .. }| format!(
        "sguard: the fleet breaker is open: temporary faults drain at most {}, so other nodes may be faulty and in service",
        counted(limit, "node")
    )));
    for row in rows.iter().filter(|it| it.standing.is_fault()) {
        let since = row.since.map(|time| format!(" since {time}")).unwrap_or_default();
        lines.push(format!("  {}: {}{since}", row.node, label(row.standing)));
        lines.push(format!("    why:  {}", printable(row.reason, 1000)));
        lines.push(format!("    next: {}", row.next_step));
    }
    lines.extend(
        start_faults.iter().map(|(node, note)| format!("  {node} {}", printable(note, 1000))),
    );
    let other = "out of service, and not by sguard";
    for (status, words) in [(NodeStatus::Other, other), (NodeStatus::Spare, "spares")] {
        let nodes = rows.iter().filter(|row| row.standing == status).map(|row| row.node);
        lines.extend(counts.contains_key(&status).then(|| format!("  {words}: {}", listed(nodes))));
    }
    out.print(&document, lines)?;
    Ok(is_well)
}

fn label(status: NodeStatus) -> String {
    match status {
        NodeStatus::Passing => "with a temporary fault".into(),
        _ => status.name().replace('_', " "),
    }
}

fn describe(class: &Readiness) -> String {
    let is_upper_bound = class.is_attestation_unknown && class.fit > Some(0);
    let at_most = if is_upper_bound { "at most " } else { "" };
    let ability = match class.is_enforced {
        true => "can take its jobs",
        false => "could take its jobs if it were enforced",
    };
    let mut text = match class.fit.zip(class.nodes) {
        Some((fit, all)) => format!("{at_most}{fit} of {} {ability}", counted(all, "node")),
        None => "too few nodes meet its node_requires".into(),
    };
    match class.waiting {
        0 if class.is_well() => {}
        0 => text += ", so its jobs wait",
        count => text += &format!("; {} waiting for such nodes", counted(count, "job")),
    }
    for (requirement, nodes) in &class.lacking {
        text += &format!("\n    \"{requirement}\" is not met by {}", listed(nodes));
    }
    if is_upper_bound {
        text += "\n    only root on the controller can tell which nodes are attested";
    }
    if !class.is_well() && !class.lacking.is_empty() {
        text += "\n    next: run `sguard doctor --only posture` on one of these nodes to see why";
    }
    text
}
