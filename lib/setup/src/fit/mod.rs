//! Compares a policy with the cluster's partitions, users, groups, accounts and files.

mod accounting;

use std::collections::BTreeSet;

use jiff::Timestamp;
use nix::unistd::Group;
use sguard_confine::stores::is_filled;
use sguard_policy::{Contradiction, Policy, Store, nearest};
use sguard_slurm::read_layout;
use sguard_slurm_config::SlurmConf;
use sguard_sys::users::uid_of;
use sguard_types::Layout;
use sguard_types::text::{listed, quoted};

pub use self::accounting::Accounting;

/// Of each kind.
const MOST_WARNINGS: usize = 200;

/// Every contradiction within the policy, and between the policy and the cluster.
/// What cannot be checked on this host is added to `warnings`.
pub fn on_cluster(policy: &Policy, warnings: &mut Vec<String>) -> Vec<Contradiction> {
    let conf = match SlurmConf::here() {
        Ok(conf) => conf,
        Err(error) => {
            warnings.push(format!("partitions, nodes and groups were not checked: {error}"));
            return policy.contradictions(None);
        }
    };
    let layout = read_layout()
        .inspect_err(|error| warnings.push(format!("nodes were not checked: {error}")))
        .ok();
    warnings.extend(policy.stores.iter().filter_map(absence_warning).take(MOST_WARNINGS));
    let accounting = Accounting::read(&conf)
        .inspect_err(|error| warnings.push(format!("accounts and QOS were not checked: {error}")))
        .unwrap_or_default();
    warnings.extend(accounting.iter().flat_map(|it| it.short_qos(policy)).take(MOST_WARNINGS));
    [
        policy.contradictions(layout.as_ref()),
        partitions(policy, &conf, layout.as_ref()),
        members(policy),
        linked_stores(policy),
        accounting.map(|it| it.contradictions(policy)).unwrap_or_default(),
    ]
    .concat()
}

/// Partitions that do not exist, or that would put other jobs beside those of an isolated class.
pub fn partitions(
    policy: &Policy,
    conf: &SlurmConf,
    layout: Option<&Layout>,
) -> Vec<Contradiction> {
    let running = layout.into_iter().flat_map(|layout| layout.partitions.keys());
    let existing = BTreeSet::from_iter(conf.partitions().keys().chain(running).map(String::as_str));
    let suggestion = |name: &str| match nearest(name, existing.iter().copied()) {
        Some(meant) => format!("the nearest is {}; there are {}", quoted(meant), listed(&existing)),
        None => "add it to slurm.conf".into(),
    };
    let mut found = Vec::new();
    for (name, class) in &policy.classes {
        let mut add = |problem, remedy: &str| {
            found.push(Contradiction::in_class(name, "partitions", problem, remedy))
        };
        for partition in &class.partitions {
            let shown = quoted(partition);
            if !existing.contains(partition.as_str()) {
                add(
                    format!("names partition {shown}, which does not exist"),
                    &suggestion(partition),
                );
            }
            if !class.protections.excludes_others() {
                continue;
            }
            // Both count: scontrol can override slurm.conf, and a restart brings slurm.conf back.
            let written = conf.partitions().get(partition);
            let running = layout.and_then(|layout| layout.partitions.get(partition));
            let either_has = |word, values: [Option<&str>; 2]| {
                values.into_iter().flatten().any(|value| value.to_uppercase().contains(word))
            };
            let sharing = written.and_then(|it| it.get("OverSubscribe").or(it.get("Shared")));
            if either_has("FORCE", [sharing, running.map(|it| &*it.sharing)]) {
                let problem = format!("is forced to share nodes by partition {shown}");
                add(problem, "remove OverSubscribe=FORCE from that partition");
            }
            let preemption =
                written.and_then(|it| it.get("PreemptMode").or(conf.get("PreemptMode")));
            if either_has("SUSPEND", [preemption, running.map(|it| &*it.preemption)]) {
                let problem = format!(
                    "can be suspended in partition {shown}, with other jobs started beside it"
                );
                add(problem, "give that partition PreemptMode=OFF or REQUEUE");
            }
        }
    }
    let is_unknown = |name: &&String| !existing.iter().any(|it| it.eq_ignore_ascii_case(name));
    found.extend(policy.partitions.keys().filter(is_unknown).map(|name| Contradiction {
        rule: format!("partition.{name}"),
        problem: format!("partition {} does not exist", quoted(name)),
        remedy: suggestion(name),
    }));
    found
}

/// Groups and users that do not exist.
pub fn members(policy: &Policy) -> Vec<Contradiction> {
    let remedy = "correct the name (letter case matters); until then it admits nobody";
    let problem = |kind, name: &str| format!("names {kind} {}, which does not exist", quoted(name));
    let is_no_group = |name: &&String| !matches!(Group::from_name(name), Ok(Some(_)));
    let is_no_user = |name: &&String| !matches!(uid_of(name), Ok(Some(_)));
    let mut found = Vec::new();
    for (name, class) in &policy.classes {
        for group in class.groups.iter().flatten().filter(is_no_group) {
            found.push(Contradiction::in_class(
                name,
                "groups",
                problem("Unix group", group),
                remedy,
            ));
        }
        for user in class.users.iter().flatten().filter(is_no_user) {
            found.push(Contradiction::in_class(name, "users", problem("user", user), remedy));
        }
    }
    for (name, store) in &policy.stores {
        let members = store.members.groups.iter().flatten().map(|it| ("groups", it));
        let stewards = store.stewardship.stewards.iter().flatten().map(|it| ("stewards", it));
        for (key, group) in members.chain(stewards).filter(|(_, group)| is_no_group(group)) {
            found.push(Contradiction {
                rule: format!("store.{name}.{key}"),
                problem: format!("store {} {}", quoted(name), problem("Unix group", group)),
                remedy: remedy.into(),
            });
        }
    }
    found
}

/// Two stores that are one directory, or one inside the other, once symlinks are followed.
fn linked_stores(policy: &Policy) -> Vec<Contradiction> {
    let mut resolved = policy.clone();
    for store in resolved.stores.values_mut() {
        store.path = store.location().canonicalize().unwrap_or_else(|_| store.location().into());
    }
    let as_written = policy.store_contradictions();
    let mut found = resolved.store_contradictions();
    found.retain(|it| !as_written.contains(it));
    found.iter_mut().for_each(|it| it.problem += ", through a symlink or a `source`");
    found
}

/// Only a warning, because a store need not be mounted on every host.
fn absence_warning((name, store): (&String, &Store)) -> Option<String> {
    let (name, location, path) = (quoted(name), store.location().display(), store.path.display());
    matches!(store.location().try_exists(), Ok(false)).then(|| match is_filled(&store.path) {
        true => {
            format!("store {name} is still at {path}; closing the store moves it to {location}")
        }
        false => format!("store {name} is missing or not mounted on this host: {location}"),
    })
}

/// A warning for each class's agreement that has expired, or expires within 30 days.
pub fn ending_agreements(policy: &Policy, now: Timestamp) -> Vec<String> {
    let mut found = Vec::new();
    for (name, class) in &policy.classes {
        let Some(agreement) = &class.agreement else { continue };
        let (id, expires) = (quoted(&agreement.id), agreement.expires);
        if expires.duration_since(now).as_hours() < 30 * 24 {
            let verb = if expires <= now { "expired" } else { "expires" };
            found.push(format!("agreement {id} of class \"{name}\" {verb} at {expires}"));
        }
    }
    found
}
