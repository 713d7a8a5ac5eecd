//! `sguard policy show`.

use std::path::PathBuf;

use anyhow::Result;
use sguard_policy::{Class, Policy};
use sguard_policy_file::Loaded;
use sguard_types::text::{listed, printable};
use sguard_types::{Egress, ImageRules, SiteCommand};

use super::report;
use crate::Output;

pub fn run(file: Option<PathBuf>, out: &mut Output) -> Result<bool> {
    match Loaded::file(file).map(|loaded| loaded.policy) {
        Err(error) => return report(&error, out),
        Ok(policy) if out.json => out.document(&policy)?,
        Ok(policy) => {
            for (heading, rows) in sections(&policy) {
                out.line(heading)?;
                let width = rows.iter().map(|(key, _)| key.len()).fold(15, usize::max);
                rows.iter().try_for_each(|(key, value)| {
                    out.line(format_args!("  {key:<width$} {value}"))
                })?;
            }
        }
    }
    Ok(true)
}

type Rows = Vec<(&'static str, String)>;

fn or(value: Option<impl ToString>, absent: &str) -> String {
    value.map_or_else(|| absent.to_owned(), |value| value.to_string())
}

fn join(items: &[impl ToString]) -> Option<String> {
    (!items.is_empty())
        .then(|| items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
}

fn sections(policy: &Policy) -> Vec<(String, Rows)> {
    let general = vec![
        ("mode", policy.mode.name().to_owned()),
        ("default_class", or(policy.default_class.as_ref(), "none: each job must get a class")),
        ("contact", or(policy.contact.as_ref(), "none")),
        ("canary user", or(policy.canary.user.as_ref(), "none")),
        ("scratch path", policy.scratch.path.display().to_string()),
        ("scratch methods", listed(policy.scratch.methods.iter().map(|method| method.name()))),
        ("scratch size", or(policy.scratch.max_size, "no limit")),
    ];
    let classes =
        policy.classes.iter().map(|(name, class)| (format!("class {name}"), class_rows(class)));
    let stores = policy.stores.iter().map(|(name, store)| {
        let rows = vec![
            ("path", store.path.display().to_string()),
            ("source", or(store.source.as_ref().map(|dir| dir.display()), "none")),
            ("closed_by_server", store.closed_by_server.to_string()),
            ("mount_point", or(store.mount_point.as_ref().map(|dir| dir.display()), "none")),
            ("accounts", or(store.members.accounts.as_ref().map(listed), "any")),
            ("groups", or(store.members.groups.as_ref().map(listed), "any")),
            ("class", store.class.to_string()),
            ("region", or(store.region.as_ref(), "none")),
            ("stewards", or(store.stewardship.stewards.as_deref().and_then(join), "every steward")),
            ("retention_days", or(store.stewardship.retention_days, "for ever")),
            ("legal_hold", or(store.stewardship.legal_hold.as_ref(), "none")),
        ];
        (format!("store {}", printable(name, 64)), rows)
    });
    let partitions = policy.partitions.iter().map(|(name, partition)| {
        (format!("partition {}", printable(name, 64)), vec![("region", partition.region.clone())])
    });
    [("policy".to_owned(), general)]
        .into_iter()
        .chain(classes)
        .chain(stores)
        .chain(partitions)
        .chain(settings_sections(policy))
        .collect()
}

fn settings_sections(policy: &Policy) -> Vec<(String, Rows)> {
    let (health, incident) = (&policy.health, &policy.incident);
    let command = |SiteCommand(words): &SiteCommand| printable(&format!("{words:?}"), 4096);
    let xids = health.xids.iter().map(|(xid, response)| format!("{} Xid {xid}", response.name()));
    let signals =
        health.signals.iter().map(|(it, response)| format!("{} {}", response.name(), it.name()));
    let rules = vec![
        ("mode", health.mode.name().into()),
        ("max_celsius", or(health.max_celsius, "each GPU's own")),
        ("driver_timeout_seconds", health.driver_timeout_seconds.to_string()),
        ("poll_seconds", health.poll_seconds.to_string()),
        ("slowdown_seconds", health.slowdown_seconds.to_string()),
        ("boot_grace_seconds", health.boot_grace_seconds.to_string()),
        ("clear_seconds", health.clear_seconds.to_string()),
        ("max_returns", health.max_returns.to_string()),
        ("max_drained_percent", health.max_drained_percent.to_string()),
        ("corrected_errors_per_hour", health.corrected_errors_per_hour.to_string()),
        ("nvlinks", or(health.nvlinks, "as many as have been active")),
        ("infiniband_ports", or(health.infiniband_ports, "as many as have been active")),
        ("own responses", or(join(&Vec::from_iter(xids.chain(signals))), "none")),
    ];
    let checks = policy.checks.iter().map(|(name, check)| {
        let rows = vec![
            ("command", command(&check.command)),
            ("every_seconds", check.every_seconds.to_string()),
            ("timeout_seconds", check.timeout_seconds.to_string()),
            ("response", check.response.name().into()),
        ];
        (format!("check {name}"), rows)
    });
    let steps = vec![
        ("requeue", incident.requeue.to_string()),
        ("spares", or(join(&incident.spares), "none")),
        ("hook", or(incident.hook.as_ref().map(command), "none")),
    ];
    let metrics = vec![
        ("node", or(policy.metrics.node, "off")),
        ("controller", or(policy.metrics.controller, "off")),
    ];
    let audit = vec![
        ("when_full", policy.audit.when_full.name().into()),
        ("retention_days", or(policy.audit.retention_days, "for ever")),
        ("silent_seconds", policy.audit.silent_seconds.to_string()),
    ];
    let report = vec![
        ("repair_hours", policy.report.repair_hours.to_string()),
        ("availability_percent", policy.report.availability_percent.to_string()),
    ];
    let grants = vec![
        ("max_days", policy.grants.max_days.to_string()),
        ("max_override_hours", policy.grants.max_override_hours.to_string()),
    ];
    let roots = Vec::from_iter(policy.data.scan_roots.iter().map(|dir| dir.display()));
    let data = vec![
        ("path", policy.data.path.display().to_string()),
        ("scan_roots", or(join(&roots), "none")),
    ];
    let patterns = (policy.patterns.iter())
        .map(|(name, regex)| (format!("pattern {name}"), vec![("regex", regex.clone())]));
    let posture = vec![
        ("drivers", or(join(&policy.posture.drivers), "none")),
        ("vbios", or(join(&policy.posture.vbios), "none")),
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
    let tables = [
        ("posture", posture),
        ("attestation", attestation),
        ("images", images),
        ("grants", grants),
        ("data", data),
        ("audit", audit),
        ("report", report),
        ("health", rules),
        ("incident", steps),
        ("metrics", metrics),
    ];
    tables
        .map(|(name, rows)| (name.to_owned(), rows))
        .into_iter()
        .chain(checks)
        .chain(patterns)
        .collect()
}

fn images(rules: &ImageRules) -> String {
    let paths = |paths: &[PathBuf]| join(&Vec::from_iter(paths.iter().map(|path| path.display())));
    let lists = [
        ("registries", join(&rules.registries)),
        ("folders", paths(&rules.folders)),
        ("keys", paths(&rules.keys)),
    ];
    lists.map(|(key, list)| format!("{key}: {}", or(list, "none"))).join("; ")
}

fn class_rows(class: &Class) -> Rows {
    let protections = &class.protections;
    let (egress, ingress) = match &protections.egress {
        Egress::Any => ("any".into(), "any".into()),
        Egress::Only(allowed) => {
            (or(join(allowed), "none"), or(join(&protections.ingress), "none"))
        }
    };
    vec![
        ("description", or(class.description.as_ref(), "none")),
        ("mode", class.mode.name().into()),
        ("sensitive", class.sensitive.to_string()),
        ("partitions", class.partitions.join(", ")),
        (
            "groups",
            or(
                class.groups.as_deref().and_then(join),
                if class.has_members() { "none" } else { "everyone" },
            ),
        ),
        ("users", or(class.users.as_deref().and_then(join), "none")),
        ("second_approver", class.second_approver.to_string()),
        ("accounts", or(join(&class.accounts), "none")),
        ("require_account", class.require_account.to_string()),
        ("qos", or(class.qos.as_deref().and_then(join), "any")),
        ("reads", or(join(&class.reads), "none")),
        ("max_time", or(class.max_time, "none")),
        ("max_gpus", or(class.max_gpus, "none")),
        ("features", or(join(&class.features), "none")),
        ("nodes", or(class.nodes.as_ref().map(listed), "those of its partitions")),
        (
            "node_requires",
            or(join(&Vec::from_iter(class.node_requires.iter().map(|it| it.name()))), "nothing"),
        ),
        ("images", or(class.images.as_ref().map(images), "any")),
        ("regions", or(class.regions.as_deref().and_then(join), "any")),
        (
            "agreement",
            or(
                class.agreement.as_ref().map(|it| format!("{}, until {}", it.id, it.expires)),
                "none",
            ),
        ),
        ("isolation", protections.isolation.name().into()),
        ("confine", protections.confine.to_string()),
        ("scratch", protections.scratch.name().into()),
        ("max_scratch", or(class.max_scratch, "as under [scratch]")),
        ("gpu_wipe", protections.gpu_wipe.to_string()),
        ("egress", egress),
        ("ingress", ingress),
        ("fabric_partitioned", class.fabric_partitioned.to_string()),
        ("console", protections.console.name().into()),
        ("console_limit", class.console_limit.to_string()),
        ("mail", protections.mail.to_string()),
        ("file_records", class.file_records.name().into()),
    ]
}
