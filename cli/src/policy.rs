//! `sguard policy`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use sguard_host::policy_file;
use sguard_policy::{Class, Egress, Policy, PolicyError};
use sguard_slurm::SlurmConf;

use crate::Output;

pub fn check(file: Option<PathBuf>, out: &mut Output) -> Result<bool> {
    let file = file.unwrap_or_else(SlurmConf::policy_file);
    let policy = match policy_file::load(&file) {
        Ok(policy) => policy,
        Err(error) => return report(&error, out),
    };
    let warnings = policy.shortfalls();
    if out.json {
        let digest = &policy.digest;
        out.document(&json!({ "file": file, "valid": true, "digest": digest, "problems": [], "warnings": warnings }))?;
        return Ok(true);
    }
    for warning in warnings {
        out.line(format_args!("sguard: warning: {warning}"))?;
    }
    let (classes, stores, mode) = (policy.classes.len(), policy.stores.len(), policy.mode.name());
    out.line(format_args!(
        "sguard: {} is valid: {classes} class(es), {stores} store(s), {mode} mode",
        file.display()
    ))?;
    Ok(true)
}

fn report(error: &PolicyError, out: &mut Output) -> Result<bool> {
    if out.json {
        out.document(&json!({ "file": error.file, "valid": false, "problems": error.problems, "warnings": [] }))?;
    } else {
        error.lines().for_each(|line| eprintln!("sguard: {line}"));
    }
    Ok(false)
}

pub fn show(file: Option<PathBuf>, out: &mut Output) -> Result<bool> {
    match policy_file::load(&file.unwrap_or_else(SlurmConf::policy_file)) {
        Err(error) => return report(&error, out),
        Ok(policy) if out.json => out.document(&policy)?,
        Ok(policy) => {
            for (heading, rows) in sections(&policy) {
                out.line(heading)?;
                rows.iter()
                    .try_for_each(|(key, value)| out.line(format_args!("  {key:<14} {value}")))?;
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
        ("scratch path", policy.scratch.path.display().to_string()),
    ];
    let classes =
        policy.classes.iter().map(|(name, class)| (format!("class {name}"), class_rows(class)));
    let stores = policy.stores.iter().map(|(name, store)| {
        let rows =
            vec![("path", store.path.display().to_string()), ("class", store.class.to_string())];
        (format!("store {}", sguard_policy::text::printable(name, 64)), rows)
    });
    [("policy".to_owned(), general)].into_iter().chain(classes).chain(stores).collect()
}

fn class_rows(class: &Class) -> Rows {
    let protections = &class.protections;
    let egress = match &protections.egress {
        Egress::Any => "any".into(),
        Egress::Only(allowed) => or(join(allowed), "none"),
    };
    let mut rows = vec![
        ("description", or(class.description.as_ref(), "none")),
        ("sensitive", class.sensitive.to_string()),
        ("partitions", class.partitions.join(", ")),
        ("groups", or(class.groups.as_deref().and_then(join), "everyone")),
        ("accounts", or(join(&class.accounts), "none")),
        ("reads", or(join(&class.reads), "none")),
        ("max_time", or(class.max_time, "none")),
        ("isolation", protections.isolation.name().into()),
        ("confine", protections.confine.to_string()),
        ("scratch", protections.scratch.name().into()),
        ("gpu_wipe", protections.gpu_wipe.to_string()),
        ("egress", egress),
        ("mail", protections.mail.to_string()),
    ];
    let not_enforced = protections.not_enforced();
    for (_, value) in rows.iter_mut().filter(|(key, _)| not_enforced.contains(key)) {
        *value += " (not enforced by this release)";
    }
    rows
}
