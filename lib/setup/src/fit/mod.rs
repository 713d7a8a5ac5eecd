//! Compares a policy with the cluster's partitions, users, groups, accounts and files.

mod stores;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use nix::unistd::Group;
use sguard_policy::{Class, Contradiction, Policy, nearest};
use sguard_slurm::{account_parents, qos_time_limits, read_layout};
use sguard_slurm_config::{SlurmConf, keeps_labels_apart};
use sguard_sys::users::uid_of;
use sguard_types::text::{listed, quoted};
use sguard_types::{ClassName, Isolation, Layout, SHELL_PARTITION, TimeLimit};

use crate::local::is_root;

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
    let linked_stores = stores::on_this_host(policy, warnings)
        .inspect_err(|error| warnings.push(format!("stores were not checked: {error}")))
        .unwrap_or_default();
    let accounting = Accounting::read(&conf)
        .inspect_err(|error| warnings.push(format!("accounts and QOS were not checked: {error}")))
        .unwrap_or_default();
    warnings.extend(accounting.iter().flat_map(|it| it.short_qos(policy)).take(MOST_WARNINGS));
    warnings.extend(unshared_nodes(policy, &conf));
    [
        shell_nodes(policy, &conf),
        policy.contradictions(layout.as_ref()),
        partitions(policy, &conf, layout.as_ref()),
        members(policy),
        linked_stores,
        accounting.map(|it| it.contradictions(policy)).unwrap_or_default(),
    ]
    .concat()
}

fn unshared_nodes(policy: &Policy, conf: &SlurmConf) -> Option<String> {
    let [plugin, parameters] =
        ["MCSPlugin", "MCSParameters"].map(|key| conf.get(key).unwrap_or_default());
    let (name, _) =
        policy.classes.iter().find(|(_, it)| it.protections.isolation == Isolation::User)?;
    (!keeps_labels_apart(plugin, parameters)).then(|| {
        let remedy =
            "for isolation = \"user\", slurm.conf needs no MCSPlugin or mcs/label, and no noselect";
        format!("each job of class \"{name}\" takes whole nodes; {remedy}")
    })
}

/// Nodes under `[shell]` that cannot be, or are not, those of the shell partition.
fn shell_nodes(policy: &Policy, conf: &SlurmConf) -> Vec<Contradiction> {
    let partitions_of = |node: &str| {
        Vec::from_iter(
            conf.partitions.keys().filter(|name| conf.nodes_of(name).iter().any(|it| it == node)),
        )
    };
    let fault = |node: String| {
        let (problem, remedy) = match &partitions_of(&node)[..] {
            _ if conf.gpus_of(&node).is_none() => ("is not in slurm.conf", "add its NodeName line"),
            [] if conf.partitions.contains_key(SHELL_PARTITION) => {
                ("is not in the shell partition", "add it to that line of slurm.conf")
            }
            all if all.iter().any(|name| *name != SHELL_PARTITION) => {
                ("is in another partition", "take it out, as a shell node runs only sessions")
            }
            _ => return None,
        };
        let problem = format!("shell node {} {problem}", quoted(&node));
        Some(Contradiction { rule: "shell.nodes".into(), problem, remedy: remedy.into() })
    };
    policy.shell.nodes.iter().flat_map(|nodes| nodes.names()).find_map(fault).into_iter().collect()
}

/// Partitions that do not exist, or that would put other jobs beside those of an isolated class.
pub fn partitions(
    policy: &Policy,
    conf: &SlurmConf,
    layout: Option<&Layout>,
) -> Vec<Contradiction> {
    let running = layout.into_iter().flat_map(|layout| layout.partitions.keys());
    let existing = BTreeSet::from_iter(conf.partitions.keys().chain(running).map(String::as_str));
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
                add(names_unknown("partition", partition), &suggestion(partition));
            }
            if !class.protections.excludes_others() {
                continue;
            }
            // Both count: scontrol can override slurm.conf, and a restart brings slurm.conf back.
            let written = conf.partitions.get(partition);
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
    let is_unknown = |name: &&String| {
        *name != SHELL_PARTITION && !existing.iter().any(|it| it.eq_ignore_ascii_case(name))
    };
    found.extend(policy.partitions.keys().filter(is_unknown).map(|name| Contradiction {
        rule: format!("partition.{name}"),
        problem: format!("partition {} does not exist", quoted(name)),
        remedy: suggestion(name),
    }));
    found
}

fn names_unknown(kind: &str, name: &str) -> String {
    format!("names {kind} {}, which does not exist", quoted(name))
}

/// Groups and users that do not exist.
pub fn members(policy: &Policy) -> Vec<Contradiction> {
    let remedy = "correct the name (letter case matters); until then it admits nobody";
    let is_no_group = |name: &&String| !matches!(Group::from_name(name), Ok(Some(_)));
    let is_no_user = |name: &&String| !matches!(uid_of(name), Ok(Some(_)));
    let mut found = Vec::new();
    for (name, class) in &policy.classes {
        let unknown = |key, kind, wanted| {
            Contradiction::in_class(name, key, names_unknown(kind, wanted), remedy)
        };
        let groups = class.groups.iter().flatten().filter(is_no_group);
        found.extend(groups.map(|it| unknown("groups", "Unix group", it)));
        let users = class.users.iter().flatten().filter(is_no_user);
        found.extend(users.map(|it| unknown("users", "user", it)));
    }
    for (name, store) in &policy.stores {
        let members = store.members.groups.iter().flatten().map(|it| ("groups", it));
        let stewards = store.stewardship.stewards.iter().flatten().map(|it| ("stewards", it));
        for (key, group) in members.chain(stewards).filter(|(_, group)| is_no_group(group)) {
            found.push(Contradiction {
                rule: format!("store.{name}.{key}"),
                problem: format!("store {} {}", quoted(name), names_unknown("Unix group", group)),
                remedy: remedy.into(),
            });
        }
    }
    found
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

pub struct Accounting {
    /// Each account, with its parent.
    parents: BTreeMap<String, Option<String>>,
    /// Each QOS, with its `MaxWall`.
    max_walls: BTreeMap<String, Option<TimeLimit>>,
}

impl Accounting {
    /// `None` on a cluster without slurmdbd, where Slurm accepts any name.
    pub fn read(conf: &SlurmConf) -> Result<Option<Self>> {
        if !conf.has_accounting() {
            return Ok(None);
        }
        ensure!(is_root(), "Slurm shows them all only to root");
        Ok(Some(Self { parents: account_parents()?, max_walls: qos_time_limits()? }))
    }

    /// Accounts and QOS that do not exist, and sub-accounts that a sensitive class leaves out.
    pub fn contradictions(&self, policy: &Policy) -> Vec<Contradiction> {
        let mut found = Vec::new();
        for (name, class) in &policy.classes {
            let unknown = |key, kind, wanted: &str| {
                let remedy = "correct the name, or add it with sacctmgr";
                Contradiction::in_class(name, key, names_unknown(kind, wanted), remedy)
            };
            let accounts = class.accounts.iter().filter(|it| !self.parents.contains_key(*it));
            found.extend(accounts.map(|it| unknown("accounts", "account", it)));
            let qos = class.qos.iter().flatten().filter(|it| !self.max_walls.contains_key(*it));
            found.extend(qos.map(|it| unknown("qos", "QOS", it)));
        }
        // A sub-account inherits its parent's limits, so an admin may expect it to inherit the class.
        for (account, parent) in &self.parents {
            if let Some(parent) = parent
                && let Some(name) = policy.class_of_account(parent)
                && policy.classes[name].sensitive
                && policy.class_of_account(account).is_none()
            {
                let (account, parent) = (quoted(account), quoted(parent));
                let problem = format!("has account {parent}, but not its sub-account {account}");
                let remedy = "add it to this class's `accounts`, or to another's";
                found.push(Contradiction::in_class(name, "accounts", problem, remedy));
            }
        }
        found
    }

    /// A job without a time limit gets its class's `max_time`. Slurm never starts that job under a
    /// QOS with a shorter `MaxWall`.
    fn short_qos(&self, policy: &Policy) -> Vec<String> {
        let of_class = |(name, class): (&ClassName, &Class)| {
            let max_time = class.max_time?;
            let (qos, wall) = self.max_walls.iter().find_map(|(qos, wall)| {
                let is_usable = class.qos.as_ref().is_none_or(|usable| usable.contains(qos));
                Some((qos, wall.filter(|&wall| is_usable && wall < max_time)?))
            })?;
            Some(format!(
                "class \"{name}\" gives jobs up to {max_time}, and QOS {} allows {wall}; \
                 lower `max_time` or the partition's DefaultTime, or jobs without --time can wait forever",
                quoted(qos)
            ))
        };
        policy.classes.iter().filter_map(of_class).collect()
    }
}
