//! Looks up users and their groups, for commands that decide on jobs.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use rustix::process::getuid;
use sguard_policy::{Policy, UserFacts};
use sguard_slurm::default_accounts;
use sguard_sys::users;

use crate::Error;
use crate::groups::{self, Gids};

/// A cache that asks the directory service about each user once.
pub struct People {
    gids: Gids,
    by_uid: BTreeMap<u32, UserFacts>,
    uids: BTreeMap<String, Option<u32>>,
}

impl People {
    pub fn new(policy: &Policy) -> Result<Self, Error> {
        let gids = groups::resolve(policy.groups())
            .map_err(|cause| Error::Lookup("the policy's groups", cause))?;
        Ok(Self { gids, by_uid: BTreeMap::new(), uids: BTreeMap::new() })
    }

    pub fn with_uid(&mut self, uid: u32) -> Result<&UserFacts, Error> {
        Ok(match self.by_uid.entry(uid) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(
                groups::facts(uid, &self.gids).map_err(|cause| Error::Lookup("a user", cause))?,
            ),
        })
    }

    pub fn named(&mut self, name: &str) -> Result<Option<&UserFacts>, Error> {
        let uid = match self.uids.get(name) {
            Some(&known) => known,
            None => *self.uids.entry(name.into()).or_insert(users::uid_of(name)?),
        };
        uid.map(|uid| self.with_uid(uid)).transpose()
    }
}

/// The user with that name or id; without either, whoever runs the command.
pub fn uid_or_own(user: Option<&str>) -> Result<u32, Error> {
    let Some(user) = user else {
        return Ok(getuid().as_raw());
    };
    users::uid_of(user)?.or(user.parse().ok()).ok_or_else(|| Error::NoSuchUser(user.into()))
}

pub fn default_account(uid: u32) -> Result<Option<String>, sguard_slurm::Error> {
    Ok(default_accounts()?.remove(&uid))
}
