//! The controller's metrics. They come only from what the tasks have published.

use std::fmt;
use std::sync::atomic::Ordering;

use jiff::Timestamp;
use sguard_access::grants::State;
use sguard_daemon::metrics::Page;
use sguard_health::fleet::{Breaker, Fleet, NodeStatus};
use strum::IntoEnumIterator;

use crate::shared::Shared;

pub fn write(page: &mut Page, shared: &Shared) -> fmt::Result {
    shared.common.audit_metrics.write_for_controller(page, *shared.is_verify_failing.borrow())?;
    page.gauge("sguard_grants_failing", "Whether reading grants or ending their jobs fails.")?
        .flag(*shared.are_grants_failing.borrow())?;
    page.gauge("sguard_trust_failing", "Whether keeping jobs off unfit nodes fails.")?
        .flag(*shared.is_trust_failing.borrow())?;
    write_central_log(page, shared)?;
    write_grants(page, shared)?;
    write_unfit_nodes(page, shared)?;

    let fleet = shared.fleet.borrow();
    page.gauge("sguard_slurmctld_up", "Whether slurmctld answers.")?.flag(fleet.is_some())?;
    let Some((fleet, breaker)) = &*fleet else { return Ok(()) };
    write_nodes(page, fleet, breaker)?;
    write_queue(page, shared)
}

fn write_nodes(page: &mut Page, fleet: &Fleet, breaker: &Breaker) -> fmt::Result {
    let standings =
        Vec::from_iter(fleet.iter().map(|(node, state)| (node, state, NodeStatus::of(state))));
    let mut nodes = page.gauge("sguard_nodes", "Nodes in each state.")?;
    for standing in NodeStatus::iter() {
        let count = standings.iter().filter(|(.., own)| *own == standing).count();
        nodes.sample(&[("standing", standing.name())], count)?;
    }
    let mut out =
        page.gauge("sguard_node_out_since_seconds", "When a drain reason was last set.")?;
    for (node, state, standing) in standings.iter().filter(|(.., standing)| standing.is_fault()) {
        out.sample(&[("node", node), ("standing", standing.name())], state.since.unwrap_or(0))?;
    }
    page.gauge("sguard_breaker_open", "Whether temporary faults may drain no more nodes.")?
        .flag(breaker.is_open())?;
    page.gauge("sguard_breaker_limit_nodes", "How many nodes temporary faults may drain.")?
        .value(breaker.limit)?;
    page.gauge("sguard_breaker_drained_nodes", "How many nodes temporary faults have drained.")?
        .value(breaker.drained.len())
}

fn write_queue(page: &mut Page, shared: &Shared) -> fmt::Result {
    shared.is_queue_wanted.store(true, Ordering::Relaxed);
    // A class without jobs shows as 0, and not as a gap.
    let mut queue = shared.queue.borrow().clone();
    for class in shared.common.policy().iter().flat_map(|policy| policy.classes.keys()) {
        for state in ["pending", "running"] {
            queue.entry((Some(class.clone()), state.into())).or_default();
        }
    }
    let mut jobs = page.gauge("sguard_queue_jobs", "Jobs by class and state.")?;
    queue.iter().try_for_each(|((class, state), &count)| {
        let class = class.as_ref().map_or("", |it| it.as_str());
        jobs.sample(&[("class", class), ("state", state)], count)
    })
}

fn write_grants(page: &mut Page, shared: &Shared) -> fmt::Result {
    let (grants, now) = (shared.grants.borrow(), Timestamp::now());
    let mut counts = page.gauge("sguard_grants", "Grants and overrides.")?;
    for state in [State::Waiting, State::Active] {
        let count = grants.iter().filter(|grant| grant.state(now) == state).count();
        counts.sample(&[("state", state.name())], count)?;
    }
    let ends = grants.iter().filter(|grant| grant.is_override).filter_map(|grant| grant.until);
    page.gauge("sguard_override_ends_seconds", "When the last override ends; 0 if there is none.")?
        .value(ends.max().map_or(0, Timestamp::as_second))
}

fn write_unfit_nodes(page: &mut Page, shared: &Shared) -> fmt::Result {
    let mut lacks = page.gauge("sguard_node_lacks", "A class's requirement that a node fails.")?;
    for ((class, node), unmet) in &*shared.unfit.borrow() {
        for requirement in unmet {
            let (class, requirement) = (class.as_str(), requirement.name());
            lacks.sample(&[("node", node), ("class", class), ("requirement", requirement)], 1)?;
        }
    }
    Ok(())
}

fn write_central_log(page: &mut Page, shared: &Shared) -> fmt::Result {
    let mut findings = page.gauge("sguard_audit_findings", "Findings in a host's audit chain.")?;
    for (host, &count) in &shared.central_log.borrow().findings {
        findings.sample(&[("host", host)], count)?;
    }
    let most = shared.common.audit_settings().silence().unsigned_abs();
    let fleet = shared.fleet.borrow();
    let mut silent = page.gauge("sguard_audit_silent", "Whether a host's records have stopped.")?;
    for (host, arrived_at) in &*shared.arrivals.borrow() {
        let state = fleet.as_ref().and_then(|(fleet, _)| fleet.get(host));
        let is_silent = arrived_at.is_none_or(|at| at.elapsed().is_ok_and(|time| time > most));
        let is_powered_down = state.is_some_and(|state| state.is("powered_down"));
        silent.sample(&[("host", host)], u32::from(is_silent && !is_powered_down))?;
    }
    Ok(())
}
