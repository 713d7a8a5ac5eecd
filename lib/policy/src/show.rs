//! The policy with its defaults filled in, as `sguard policy show` prints it.

use sguard_types::SiteCommand;
use sguard_types::text::{listed, printable, shown_or};

use crate::{Check, Policy, Store, rules};

/// Each a key and its value.
type Rows = Vec<(&'static str, String)>;

/// If the classes list more nodes than this together, they are shown as ranges.
const MOST_EXPANDED_NODES: usize = 1_000_000;

impl Policy {
    /// The same policy with the `nodes` of each class name by name, unless there are too many.
    pub fn with_nodes_expanded(mut self) -> Self {
        let lists = Vec::from_iter(self.classes.values_mut().flat_map(|class| &mut class.nodes));
        if lists.iter().map(|list| list.len()).sum::<usize>() <= MOST_EXPANDED_NODES {
            lists.into_iter().for_each(|list| *list = list.expanded());
        }
        self
    }

    /// Each table's heading and rows.
    pub fn sections(&self) -> Vec<(String, Rows)> {
        let mut sections = vec![("policy".to_owned(), general(self))];
        let heading = |kind, name: &str| format!("{kind} {}", printable(name, 64));
        for (name, class) in &self.classes {
            let rows = rules::all().map(|rule| (rule.key, (rule.show)(class)));
            sections.push((heading("class", name.as_str()), rows.collect()));
        }
        sections.extend(self.stores.iter().map(|(name, it)| (heading("store", name), store(it))));
        for (name, partition) in &self.partitions {
            sections.push((heading("partition", name), vec![("region", partition.region.clone())]));
        }
        for table in settings(self).chunk_by(|(one, ..), (other, ..)| one == other) {
            let rows = table.iter().map(|(_, key, value)| (*key, value.clone()));
            sections.push((table[0].0.into(), rows.collect()));
        }
        sections.extend(self.checks.iter().map(|(name, it)| (heading("check", name), check(it))));
        for (name, regex) in &self.patterns {
            sections.push((heading("pattern", name), vec![("regex", regex.clone())]));
        }
        sections
    }
}

fn general(policy: &Policy) -> Rows {
    vec![
        ("mode", policy.mode.to_string()),
        ("default_class", shown_or(&policy.default_class, "none: each job must get a class")),
        ("contact", shown_or(&policy.contact, "none")),
        ("canary user", shown_or(&policy.canary.user, "none")),
        ("scratch path", policy.scratch.path.display().to_string()),
        ("scratch methods", listed(policy.scratch.methods.iter().map(|method| method.name()))),
        ("scratch size", shown_or(policy.scratch.max_size, "no limit")),
    ]
}

fn store(store: &Store) -> Rows {
    vec![
        ("path", store.path.display().to_string()),
        ("source", shown_or(store.source.iter().map(|dir| dir.display()), "none")),
        ("closed_by_server", store.closed_by_server.to_string()),
        ("mount_point", shown_or(store.mount_point.iter().map(|dir| dir.display()), "none")),
        ("accounts", shown_or(store.members.accounts.as_ref().map(listed), "any")),
        ("groups", shown_or(store.members.groups.as_ref().map(listed), "any")),
        ("class", store.class.to_string()),
        ("region", shown_or(&store.region, "none")),
        ("stewards", shown_or(store.stewardship.stewards.iter().flatten(), "every steward")),
        ("retention_days", shown_or(store.stewardship.retention_days, "for ever")),
        ("legal_hold", shown_or(&store.stewardship.legal_hold, "none")),
    ]
}

fn command(SiteCommand(words): &SiteCommand) -> String {
    printable(&format!("{words:?}"), 4096)
}

fn check(check: &Check) -> Rows {
    vec![
        ("command", command(&check.command)),
        ("every_seconds", check.every_seconds.to_string()),
        ("timeout_seconds", check.timeout_seconds.to_string()),
        ("response", check.response.to_string()),
    ]
}

/// Each a table, a key and its value.
fn settings(policy: &Policy) -> Vec<(&'static str, &'static str, String)> {
    let Policy { posture, images, grants, data, audit, report, health, incident, .. } = policy;
    let mut rows = vec![
        ("posture", "drivers", shown_or(&posture.drivers, "none")),
        ("posture", "vbios", shown_or(&posture.vbios, "none")),
    ];
    match &policy.attestation {
        None => rows.push(("attestation", "command", "none".into())),
        Some(attestation) => rows.extend([
            ("attestation", "command", command(&attestation.command)),
            ("attestation", "every_seconds", attestation.every_seconds.to_string()),
            ("attestation", "valid_seconds", attestation.valid_seconds.to_string()),
            ("attestation", "timeout_seconds", attestation.timeout_seconds.to_string()),
        ]),
    }
    let xids = health.xids.iter().map(|(xid, response)| format!("{response} Xid {xid}"));
    let signals = health.signals.iter().map(|(it, response)| format!("{response} {}", it.name()));
    let as_seen = "as many as have been active";
    rows.extend([
        (
            "shell",
            "nodes",
            shown_or(policy.shell.nodes.iter().flat_map(|it| it.patterns()), "none"),
        ),
        ("images", "verify", command(&images.verify)),
        ("images", "verify_blob", command(&images.verify_blob)),
        ("images", "timeout_seconds", images.timeout_seconds.to_string()),
        ("images", "remember_seconds", images.remember_seconds.to_string()),
        ("grants", "max_days", grants.max_days.to_string()),
        ("grants", "max_override_hours", grants.max_override_hours.to_string()),
        ("data", "path", data.path.display().to_string()),
        ("data", "scan_roots", shown_or(data.scan_roots.iter().map(|dir| dir.display()), "none")),
        ("audit", "when_full", audit.when_full.to_string()),
        ("audit", "retention_days", shown_or(audit.retention_days, "for ever")),
        ("audit", "silent_seconds", audit.silent_seconds.to_string()),
        ("report", "repair_hours", report.repair_hours.to_string()),
        ("report", "availability_percent", report.availability_percent.to_string()),
        ("health", "mode", health.mode.to_string()),
        ("health", "max_celsius", shown_or(health.max_celsius, "each GPU's own")),
        ("health", "driver_timeout_seconds", health.driver_timeout_seconds.to_string()),
        ("health", "poll_seconds", health.poll_seconds.to_string()),
        ("health", "slowdown_seconds", health.slowdown_seconds.to_string()),
        ("health", "boot_grace_seconds", health.boot_grace_seconds.to_string()),
        ("health", "clear_seconds", health.clear_seconds.to_string()),
        ("health", "max_returns", health.max_returns.to_string()),
        ("health", "max_drained_percent", health.max_drained_percent.to_string()),
        ("health", "corrected_errors_per_hour", health.corrected_errors_per_hour.to_string()),
        ("health", "nvlinks", shown_or(health.nvlinks, as_seen)),
        ("health", "infiniband_ports", shown_or(health.infiniband_ports, as_seen)),
        ("health", "own responses", shown_or(xids.chain(signals), "none")),
        ("incident", "requeue", incident.requeue.to_string()),
        ("incident", "spares", shown_or(&incident.spares, "none")),
        ("incident", "hook", shown_or(incident.hook.as_ref().map(command), "none")),
        ("metrics", "node", shown_or(policy.metrics.node, "off")),
        ("metrics", "controller", shown_or(policy.metrics.controller, "off")),
    ]);
    rows
}
