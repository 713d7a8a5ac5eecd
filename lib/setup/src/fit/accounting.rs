//! How a policy fits the cluster's accounts and QOS.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use nix::unistd::geteuid;
use sguard_policy::{Class, Contradiction, Policy};
use sguard_slurm::{account_parents, qos_time_limits};
use sguard_slurm_config::SlurmConf;
use sguard_types::text::quoted;
use sguard_types::{ClassName, TimeLimit};

pub struct Accounting {
    parents: BTreeMap<String, Option<String>>,
    max_walls: BTreeMap<String, Option<TimeLimit>>,
}

impl Accounting {
    /// `None` without slurmdbd, when Slurm takes any name.
    pub fn read(conf: &SlurmConf) -> Result<Option<Self>> {
        if !conf.has_accounting() {
            return Ok(None);
        }
        ensure!(geteuid().is_root(), "Slurm shows them all only to root");
        Ok(Some(Self { parents: account_parents()?, max_walls: qos_time_limits()? }))
    }

    pub fn contradictions(&self, policy: &Policy) -> Vec<Contradiction> {
        let unknown = policy.classes.iter().flat_map(|(name, class)| self.unknown(name, class));
        unknown.chain(self.untied_subaccounts(policy)).collect()
    }

    fn unknown(&self, name: &ClassName, class: &Class) -> Vec<Contradiction> {
        let accounts = class.accounts.iter().filter(|it| !self.parents.contains_key(*it));
        let qos = class.qos.iter().flatten().filter(|it| !self.max_walls.contains_key(*it));
        let unknown = (accounts.map(|it| ("accounts", "account", it)))
            .chain(qos.map(|it| ("qos", "QOS", it)));
        let describe = |(key, kind, wanted): (_, _, &String)| {
            let problem = format!("names {kind} {}, which does not exist", quoted(wanted));
            Contradiction::in_class(name, key, problem, "mend the name, or add it with sacctmgr")
        };
        unknown.map(describe).collect()
    }

    /// Slurm hands an account's limits down, so an admin would expect the same of its class.
    fn untied_subaccounts(&self, policy: &Policy) -> impl Iterator<Item = Contradiction> {
        let untied = self.parents.iter().filter(|(it, _)| policy.class_of_account(it).is_none());
        untied.filter_map(|(account, parent)| {
            let name = policy.class_of_account(parent.as_ref()?)?;
            policy.classes[name].sensitive.then(|| {
                let (account, parent) =
                    (quoted(account), quoted(parent.as_deref().unwrap_or_default()));
                let problem = format!("has account {parent}, but not its sub-account {account}");
                Contradiction::in_class(
                    name,
                    "accounts",
                    problem,
                    "add it to this class's `accounts`, or to another's",
                )
            })
        })
    }

    /// A job that names no time limit gets `max_time`, and Slurm never starts it under a shorter `MaxWall`.
    pub fn short_qos(&self, policy: &Policy) -> Vec<String> {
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
