//! The controller's page for Prometheus.

use std::path::Path;

use jiff::Timestamp;
use sguard_access::grants::State;
use sguard_daemon::metrics::Page;
use sguard_health::fleet::NodeStatus;
use sguard_state::paths::CENTRAL_DIR;

use crate::fleet::View;

pub fn fill(page: &mut Page, view: &View) {
    page.policy(view.is_policy_valid);
    sguard_daemon::audit_metrics::add_to(page, true);
    central_log(page, view);
    grants(page, view);
    trust(page, view);
    let is_up = u8::from(view.fleet.is_some());
    page.gauge("sguard_slurmctld_up", "Whether slurmctld answers.").add(&[], is_up);
    let Some((fleet, breaker)) = &view.fleet else { return };

    let standings =
        Vec::from_iter(fleet.iter().map(|(node, state)| (node, state, NodeStatus::of(state))));
    for (standing, name) in NodeStatus::all().map(|it| (it, it.name())) {
        let count = standings.iter().filter(|(.., own)| *own == standing).count();
        page.gauge("sguard_nodes", "Nodes by their standing.").add(&[("standing", name)], count);
    }
    let mut out = page.gauge("sguard_node_out_since_seconds", "When a node's reason was last set.");
    for (node, state, standing) in standings.iter().filter(|(.., standing)| standing.is_fault()) {
        out.add(&[("node", node), ("standing", standing.name())], state.since.unwrap_or(0));
    }
    for (name, help, value) in [
        (
            "sguard_breaker_open",
            "Whether passing faults drain no more nodes.",
            breaker.is_open().into(),
        ),
        ("sguard_breaker_limit_nodes", "How many nodes passing faults may drain.", breaker.limit),
        ("sguard_breaker_drained_nodes", "How many they have drained.", breaker.drained.len()),
    ] {
        page.gauge(name, help).add(&[], value);
    }

    // A class without jobs shows as 0, and not as a gap.
    let mut queue = view.queue.clone();
    for class in view.policy.iter().flat_map(|policy| policy.classes.keys()) {
        for state in ["pending", "running"] {
            queue.entry((Some(class.clone()), state.into())).or_default();
        }
    }
    let mut jobs = page.gauge("sguard_queue_jobs", "Jobs by class and state.");
    for ((class, state), count) in &queue {
        jobs.add(
            &[("class", class.as_ref().map_or("", |it| it.as_str())), ("state", state)],
            count,
        );
    }
}

fn grants(page: &mut Page, view: &View) {
    page.gauge("sguard_grants_failing", "Whether grants cannot be read, or their jobs not ended.")
        .add(&[], u8::from(view.are_grants_failing));
    let (grants, now) = (&view.grants, Timestamp::now());
    for state in [State::Waiting, State::Active] {
        let count = grants.iter().filter(|grant| grant.state(now) == state).count();
        page.gauge("sguard_grants", "Grants and overrides.").add(&[("state", state.name())], count);
    }
    let ends = grants.iter().filter(|grant| grant.is_override).filter_map(|grant| grant.until);
    page.gauge("sguard_override_ends_seconds", "When the last override ends; 0 if there is none.")
        .add(&[], ends.max().map_or(0, Timestamp::as_second));
}

fn trust(page: &mut Page, view: &View) {
    page.gauge(
        "sguard_trust_failing",
        "Whether jobs cannot be kept to the nodes that are fit for them.",
    )
    .add(&[], u8::from(view.trusted.has_failed));
    let mut lacks = page.gauge(
        "sguard_node_lacks",
        "A requirement of a class that one of its nodes does not meet.",
    );
    for ((class, node), unmet) in &view.trusted.unfit {
        for requirement in unmet {
            lacks.add(
                &[("node", node), ("class", class.as_str()), ("requirement", requirement.name())],
                1,
            );
        }
    }
}

fn central_log(page: &mut Page, view: &View) {
    let (audited, settings) = (&view.audited, view.policy.as_ref().map(|it| it.audit));
    page.gauge("sguard_audit_failing", "").add(&[("step", "verify")], u8::from(audited.has_failed));
    let mut findings = page.gauge("sguard_audit_findings", "What is wrong with a host's chain.");
    audited.findings.iter().for_each(|(host, count)| findings.add(&[("host", host)], count));

    let most = settings.unwrap_or_default().silence().unsigned_abs();
    let mut silent = page.gauge("sguard_audit_silent", "Whether a host's records have stopped.");
    for host in &audited.hosts {
        let state = view.fleet.as_ref().and_then(|(fleet, _)| fleet.get(host));
        let written = sguard_audit_chain::last_written(&Path::new(CENTRAL_DIR).join(host));
        let is_silent = written.is_none_or(|at| at.elapsed().is_ok_and(|time| time > most));
        let is_asleep = state.is_some_and(|state| state.is("powered_down"));
        silent.add(&[("host", host)], u8::from(is_silent && !is_asleep));
    }
}
