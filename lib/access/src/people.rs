//! Looks up users and their groups, for commands that decide on jobs.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use anyhow::{Context, Result};
use rustix::process::getuid;
use sguard_policy::{Policy, UserFacts};
use sguard_slurm::default_accounts;
use sguard_sys::fs::context;
use sguard_sys::users;
use sguard_types::text::quoted;

use crate::groups::{self, Gids};

/// A cache that asks the directory service about each user once.
pub struct People {
    gids: Gids,
    by_uid: BTreeMap<u32, UserFacts>,
    uids: BTreeMap<String, Option<u32>>,
}

impl People {
    pub fn new(policy: &Policy) -> Result<Self> {
        let gids = groups::resolve(policy.groups())
            .map_err(context("cannot look up the policy's groups"))?;
        Ok(Self { gids, by_uid: BTreeMap::new(), uids: BTreeMap::new() })
    }

    pub fn with_uid(&mut self, uid: u32) -> Result<&UserFacts> {
        let look_up = || groups::facts(uid, &self.gids).map_err(context("cannot look up a user"));
        match self.by_uid.entry(uid) {
            Entry::Occupied(known) => Ok(known.into_mut()),
            Entry::Vacant(new) => Ok(new.insert(look_up()?)),
        }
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
    let Some(user) = user else { return Ok(getuid().as_raw()) };
    let uid = users::uid_of(user)?.or(user.parse().ok());
    uid.with_context(|| format!("there is no user {}", quoted(user)))
}

pub fn default_account(uid: u32) -> Result<Option<String>, sguard_slurm::Error> {
    Ok(default_accounts()?.remove(&uid))
}
