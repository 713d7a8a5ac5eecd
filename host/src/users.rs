//! Which of the policy's groups a user is in. Any look-up here may take seconds.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::{fmt, io};

use jiff::Timestamp;
use nix::unistd::{Gid, Group, Uid, User, getgrouplist};
use serde::{Deserialize, Serialize};
use sguard_policy::UserFacts;

/// Somebody who asks, approves or is given something, as they were named then.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Person {
    pub uid: u32,
    pub name: String,
}

impl Person {
    pub fn with_uid(uid: u32) -> Self {
        let user = User::from_uid(uid.into()).ok().flatten();
        Self { uid, name: user.map_or_else(|| uid.to_string(), |user| user.name) }
    }
}

impl fmt::Display for Person {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.name)
    }
}

/// The ids of groups, by name.
pub type Gids = BTreeMap<String, Gid>;

/// Those of the groups that exist.
pub fn resolve<'a>(groups: impl IntoIterator<Item = &'a str>) -> io::Result<Gids> {
    let found = groups.into_iter().filter_map(|name| {
        let group = Group::from_name(name).transpose()?;
        Some(group.map(|group| (name.to_owned(), group.gid)))
    });
    Ok(found.collect::<Result<_, _>>()?)
}

/// It asks for the user's groups, as a directory need not list a group's members.
pub fn facts(uid: u32, gids: &Gids) -> io::Result<UserFacts> {
    let mut facts =
        UserFacts { name: None, groups: Default::default(), checked_at: Timestamp::now() };
    if let Some(user) = User::from_uid(Uid::from_raw(uid))? {
        let own = getgrouplist(&CString::new(user.name.as_str())?, user.gid)?;
        let is_member = gids.iter().filter(|(_, gid)| own.contains(gid));
        facts.groups = is_member.map(|(name, _)| name.clone()).collect();
        facts.name = Some(user.name);
    }
    Ok(facts)
}

pub fn uid_of(name: &str) -> io::Result<Option<u32>> {
    Ok(User::from_name(name)?.map(|user| user.uid.as_raw()))
}

pub fn home(uid: u32) -> Option<std::path::PathBuf> {
    Some(User::from_uid(Uid::from_raw(uid)).ok()??.dir)
}
