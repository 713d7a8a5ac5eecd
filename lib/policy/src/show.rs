//! The policy with its defaults filled in, as `sguard policy show` prints it.

use sguard_types::SiteCommand;
use sguard_types::text::{listed, printable, shown_or};

use crate::{Check, HealthSettings, Policy, Store, rules};

/// Each a key and its value.
type Rows = Vec<(&'static str, String)>;

impl Policy {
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
        sections.extend(settings(self).map(|(name, rows)| (name.to_owned(), rows)));
        sections.extend(self.checks.iter().map(|(name, it)| (heading("check", name), check(it))));
        for (name, regex) in &self.patterns {
            sections.push((heading("pattern", name), vec![("regex", regex.clone())]));
        }
        sections
    }
}

fn general(policy: &Policy) -> Rows {
    vec![
        ("mode", policy.mode.name().into()),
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
        ("response", check.response.name().into()),
    ]
}

fn health(health: &HealthSettings) -> Rows {
    let xids = health.xids.iter().map(|(xid, response)| format!("{} Xid {xid}", response.name()));
    let signals =
        health.signals.iter().map(|(it, response)| format!("{} {}", response.name(), it.name()));
    vec![
        ("mode", health.mode.name().into()),
        ("max_celsius", shown_or(health.max_celsius, "each GPU's own")),
        ("driver_timeout_seconds", health.driver_timeout_seconds.to_string()),
        ("poll_seconds", health.poll_seconds.to_string()),
        ("slowdown_seconds", health.slowdown_seconds.to_string()),
        ("boot_grace_seconds", health.boot_grace_seconds.to_string()),
        ("clear_seconds", health.clear_seconds.to_string()),
        ("max_returns", health.max_returns.to_string()),
        ("max_drained_percent", health.max_drained_percent.to_string()),
        ("corrected_errors_per_hour", health.corrected_errors_per_hour.to_string()),
        ("nvlinks", shown_or(health.nvlinks, "as many as have been active")),
        ("infiniband_ports", shown_or(health.infiniband_ports, "as many as have been active")),
        ("own responses", shown_or(xids.chain(signals), "none")),
    ]
}

fn settings(policy: &Policy) -> [(&'static str, Rows); 10] {
    let posture = vec![
        ("drivers", shown_or(&policy.posture.drivers, "none")),
        ("vbios", shown_or(&policy.posture.vbios, "none")),
    ];
    let attestation = policy.attestation.as_ref().map_or(vec![("command", "none".into())], |it| {
        vec![
            ("command", command(&it.command)),
            ("every_seconds", it.every_seconds.to_string()),
            ("valid_seconds", it.valid_seconds.to_string()),
            ("timeout_seconds", it.timeout_seconds.to_string()),
        ]
    });
    let images = vec![
        ("verify", command(&policy.images.verify)),
        ("verify_blob", command(&policy.images.verify_blob)),
        ("timeout_seconds", policy.images.timeout_seconds.to_string()),
        ("remember_seconds", policy.images.remember_seconds.to_string()),
    ];
    let grants = vec![
        ("max_days", policy.grants.max_days.to_string()),
        ("max_override_hours", policy.grants.max_override_hours.to_string()),
    ];
    let data = vec![
        ("path", policy.data.path.display().to_string()),
        ("scan_roots", shown_or(policy.data.scan_roots.iter().map(|dir| dir.display()), "none")),
    ];
    let audit = vec![
        ("when_full", policy.audit.when_full.name().into()),
        ("retention_days", shown_or(policy.audit.retention_days, "for ever")),
        ("silent_seconds", policy.audit.silent_seconds.to_string()),
    ];
    let report = vec![
        ("repair_hours", policy.report.repair_hours.to_string()),
        ("availability_percent", policy.report.availability_percent.to_string()),
    ];
    let incident = vec![
        ("requeue", policy.incident.requeue.to_string()),
        ("spares", shown_or(&policy.incident.spares, "none")),
        ("hook", shown_or(policy.incident.hook.as_ref().map(command), "none")),
    ];
    let metrics = vec![
        ("node", shown_or(policy.metrics.node, "off")),
        ("controller", shown_or(policy.metrics.controller, "off")),
    ];
    [
        ("posture", posture),
        ("attestation", attestation),
        ("images", images),
        ("grants", grants),
        ("data", data),
        ("audit", audit),
        ("report", report),
        ("health", health(&policy.health)),
        ("incident", incident),
        ("metrics", metrics),
    ]
}
