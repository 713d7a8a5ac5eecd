//! Compares a policy with the accounts and QOS in slurmdbd.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use sguard_policy::{Class, Contradiction, Policy};
use sguard_slurm::{account_parents, qos_time_limits};
use sguard_slurm_config::SlurmConf;
use sguard_types::text::quoted;
use sguard_types::{ClassName, TimeLimit};

use crate::local::is_root;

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
                let problem = format!("names {kind} {}, which does not exist", quoted(wanted));
                let remedy = "correct the name, or add it with sacctmgr";
                Contradiction::in_class(name, key, problem, remedy)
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
