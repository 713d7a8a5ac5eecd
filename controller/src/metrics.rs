//! The controller's page for Prometheus.

use sguard_health::fleet::Standing;
use sguard_host::audit_pump;
use sguard_host::metrics::Page;

use crate::fleet::View;

pub fn fill(page: &mut Page, view: &View) {
    page.policy(view.is_policy_valid);
    audit_pump::add_counts(page);
    let is_up = u8::from(view.fleet.is_some());
    page.gauge("sguard_slurmctld_up", "Whether slurmctld answers.").add(&[], is_up);
    let Some((fleet, breaker)) = &view.fleet else { return };

    let standings =
        Vec::from_iter(fleet.iter().map(|(node, state)| (node, state, Standing::of(state))));
    for (standing, name) in Standing::ALL {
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
