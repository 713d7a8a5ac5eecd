//! How a policy fits the cluster that this host belongs to.

mod accounting;

use jiff::Timestamp;
use nix::unistd::{Group, User};
use sguard_policy::{Contradiction, Policy, nearest};
use sguard_slurm::read_layout;
use sguard_slurm_config::SlurmConf;
use sguard_types::Layout;
use sguard_types::text::{listed, quoted};

pub use self::accounting::Accounting;

/// The most warnings of one kind. A longer list would go unread.
const MOST_SHOWN: usize = 200;

/// Partitions that do not exist, or that defeat a class's isolation.
pub fn partitions(
    policy: &Policy,
    conf: &SlurmConf,
    layout: Option<&Layout>,
) -> Vec<Contradiction> {
    let live = layout.into_iter().flat_map(|layout| layout.partitions.keys());
    let existing: std::collections::BTreeSet<&str> =
        conf.partitions().keys().chain(live).map(String::as_str).collect();
    let instead = |name: &str| match nearest(name, existing.iter().copied()) {
        Some(meant) => format!("the nearest is {}; there are {}", quoted(meant), listed(&existing)),
        None => "add it to slurm.conf".into(),
    };
    let mut found = Vec::new();
    for (name, class) in &policy.classes {
        let mut add = |problem, remedy: &str| {
            found.push(Contradiction::in_class(name, "partitions", problem, remedy))
        };
        for wanted in &class.partitions {
            if !existing.contains(wanted.as_str()) {
                add(
                    format!("names partition {}, which does not exist", quoted(wanted)),
                    &instead(wanted),
                );
            }
            if !class.protections.excludes_others() {
                continue;
            }
            // scontrol can have changed what slurm.conf says, and a restart can bring it back.
            let (written, live) = (
                conf.partitions().get(wanted),
                layout.and_then(|layout| layout.partitions.get(wanted)),
            );
            let either_has = |word, written: Option<&str>, live: Option<&String>| {
                written
                    .into_iter()
                    .chain(live.map(String::as_str))
                    .any(|value| value.to_uppercase().contains(word))
            };
            let sharing = written.and_then(|it| it.get("OverSubscribe").or(it.get("Shared")));
            if either_has("FORCE", sharing, live.map(|it| &it.sharing)) {
                add(
                    format!("is forced to share nodes by partition {}", quoted(wanted)),
                    "remove OverSubscribe=FORCE from it",
                );
            }
            let preemption =
                written.and_then(|it| it.get("PreemptMode").or(conf.get("PreemptMode")));
            if either_has("SUSPEND", preemption, live.map(|it| &it.preemption)) {
                let problem = format!(
                    "can be suspended in partition {}, with other jobs started beside it",
                    quoted(wanted)
                );
                add(problem, "give that partition PreemptMode=OFF or REQUEUE");
            }
        }
    }
    let unknown = policy
        .partitions
        .keys()
        .filter(|name| !existing.iter().any(|own| own.eq_ignore_ascii_case(name)));
    found.extend(unknown.map(|name| Contradiction {
        rule: format!("partition.{name}"),
        problem: format!("partition {} does not exist", quoted(name)),
        remedy: instead(name),
    }));
    found
}

/// Groups and users that do not exist.
pub fn members(policy: &Policy) -> Vec<Contradiction> {
    let remedy = "mend the name (letter case matters); until then it admits nobody";
    let mut found = Vec::new();
    for (name, class) in &policy.classes {
        let groups = class
            .groups
            .iter()
            .flatten()
            .filter(|name| !matches!(Group::from_name(name), Ok(Some(_))));
        let users = class
            .users
            .iter()
            .flatten()
            .filter(|name| !matches!(User::from_name(name), Ok(Some(_))));
        let unknown = groups
            .map(|name| ("groups", "Unix group", name))
            .chain(users.map(|name| ("users", "user", name)));
        found.extend(unknown.map(|(key, kind, wanted)| {
            Contradiction::in_class(
                name,
                key,
                format!("names {kind} {}, which does not exist", quoted(wanted)),
                remedy,
            )
        }));
    }
    for (name, store) in &policy.stores {
        let groups = store.members.groups.iter().flatten().map(|group| ("groups", group));
        let groups = groups
            .chain(store.stewardship.stewards.iter().flatten().map(|group| ("stewards", group)));
        let unknown = groups.filter(|(_, group)| !matches!(Group::from_name(group), Ok(Some(_))));
        found.extend(unknown.map(|(key, group)| Contradiction {
            rule: format!("store.{name}.{key}"),
            problem: format!(
                "store {} names Unix group {}, which does not exist",
                quoted(name),
                quoted(group)
            ),
            remedy: remedy.into(),
        }));
    }
    found
}

/// Two stores that are one directory, or one within the other, once symlinks are followed.
pub fn linked_stores(policy: &Policy) -> Vec<Contradiction> {
    let mut real = policy.clone();
    for store in real.stores.values_mut() {
        store.path = store.location().canonicalize().unwrap_or_else(|_| store.location().into());
    }
    let as_written = policy.store_contradictions();
    let mut found = real.store_contradictions();
    found.retain(|contradiction| !as_written.contains(contradiction));
    found
        .iter_mut()
        .for_each(|contradiction| contradiction.problem += ", through a symlink or a `source`");
    found
}

/// Not faults of the policy: a store need not be mounted on every host.
pub fn absent_stores(policy: &Policy) -> Vec<String> {
    let is_absent = |path: &std::path::Path| matches!(path.try_exists(), Ok(false));
    let absent = policy.stores.iter().filter(|(_, store)| is_absent(store.location()));
    absent
        .map(|(name, store)| {
            format!(
                "store {} is missing or not mounted on this host: {}",
                quoted(name),
                store.location().display()
            )
        })
        .collect()
}

pub fn ending_agreements(policy: &Policy, now: Timestamp) -> Vec<String> {
    const NOTICE_HOURS: i64 = 30 * 24;
    let agreements =
        policy.classes.iter().filter_map(|(name, class)| Some((name, class.agreement.as_ref()?)));
    let ending = agreements
        .filter(|(_, agreement)| agreement.expires.duration_since(now).as_hours() < NOTICE_HOURS);
    let describe = |(name, agreement): (_, &sguard_policy::Agreement)| {
        let verb = if agreement.expires <= now { "expired" } else { "expires" };
        format!(
            "agreement {} of class \"{name}\" {verb} at {}",
            quoted(&agreement.id),
            agreement.expires
        )
    };
    ending.map(describe).collect()
}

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
    warnings.extend(absent_stores(policy).into_iter().take(MOST_SHOWN));
    let accounting = Accounting::read(&conf)
        .inspect_err(|error| warnings.push(format!("accounts and QOS were not checked: {error}")))
        .unwrap_or_default();
    warnings.extend(accounting.iter().flat_map(|it| it.short_qos(policy)).take(MOST_SHOWN));
    let layout = layout.as_ref();
    [
        policy.contradictions(layout),
        partitions(policy, &conf, layout),
        members(policy),
        linked_stores(policy),
        accounting.map(|it| it.contradictions(policy)).unwrap_or_default(),
    ]
    .concat()
}
