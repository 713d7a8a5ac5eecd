//! Users as the directory has them today, each looked up once.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use anyhow::{Context, Result};
use nix::unistd::getuid;
use sguard_access::groups::{self, Gids};
use sguard_policy::{Policy, UserFacts};
use sguard_slurm::default_accounts;
use sguard_sys::users::{self, Person};
use sguard_types::text::quoted;

pub struct People {
    gids: Gids,
    by_uid: BTreeMap<u32, UserFacts>,
    uids: BTreeMap<String, Option<u32>>,
}

impl People {
    pub fn new(policy: &Policy) -> Result<Self> {
        let gids =
            groups::resolve(policy.groups()).context("cannot look up the policy's groups")?;
        Ok(Self { gids, by_uid: BTreeMap::new(), uids: BTreeMap::new() })
    }

    pub fn with_uid(&mut self, uid: u32) -> Result<&UserFacts> {
        Ok(match self.by_uid.entry(uid) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                new.insert(groups::facts(uid, &self.gids).context("cannot look up a user")?)
            }
        })
    }

    pub fn named(&mut self, name: &str) -> Result<Option<&UserFacts>> {
        let uid = match self.uids.get(name) {
            Some(&known) => known,
            None => *self.uids.entry(name.into()).or_insert(users::uid_of(name)?),
        };
        uid.map(|uid| self.with_uid(uid)).transpose()
    }
}

/// The user with that name or id; without either, whoever runs the command.
pub fn uid_or_own(user: Option<&str>) -> Result<u32> {
    let Some(user) = user else {
        return Ok(getuid().as_raw());
    };
    users::uid_of(user)?
        .or(user.parse().ok())
        .with_context(|| format!("there is no user {}", quoted(user)))
}

pub fn default_account(uid: u32) -> Result<Option<String>, sguard_slurm::Error> {
    Ok(default_accounts()?.remove(&uid))
}

/// Who logged in. The kernel keeps that, and sudo and su do not change it.
pub fn login_uid() -> Option<u32> {
    std::fs::read_to_string("/proc/self/loginuid").ok()?.parse().ok().filter(|&id| id != u32::MAX)
}

pub fn sudo_uid() -> Option<u32> {
    let by_name = || users::uid_of(&std::env::var("SUDO_USER").ok()?).ok()?;
    std::env::var("SUDO_UID").ok().and_then(|uid| uid.parse().ok()).or_else(by_name)
}

/// The person behind this command.
pub fn admin() -> u32 {
    login_uid().filter(|&uid| uid != 0).or_else(sudo_uid).unwrap_or(getuid().as_raw())
}

pub fn admin_name() -> String {
    Person::with_uid(admin()).name
}
