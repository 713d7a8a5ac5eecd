//! Which of the policy's groups a user is in. Any look-up here may take seconds.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CString;
use std::io;

use nix::unistd::{Gid, Group, Uid, User, getgrouplist};
use sguard_policy::UserFacts;
use sguard_types::Moment;

pub type Gids = BTreeMap<String, Gid>;

/// A group that does not exist is left out.
pub fn resolve<'a>(groups: impl IntoIterator<Item = &'a str>) -> io::Result<Gids> {
    let found = groups.into_iter().filter_map(|name| {
        let group = Group::from_name(name).transpose()?;
        Some(group.map(|group| (name.to_owned(), group.gid)))
    });
    Ok(found.collect::<Result<_, _>>()?)
}

/// Looks up the user's groups, because a directory service need not list a group's members.
pub fn facts(uid: u32, gids: &Gids) -> io::Result<UserFacts> {
    let Moment { time: checked_at, uptime: checked_at_uptime } = sguard_sys::now();
    let mut facts =
        UserFacts { name: None, groups: BTreeSet::new(), checked_at, checked_at_uptime };
    if let Some(user) = User::from_uid(Uid::from_raw(uid))? {
        let own = getgrouplist(&CString::new(user.name.as_str())?, user.gid)?;
        let is_member = gids.iter().filter(|(_, gid)| own.contains(gid));
        facts.groups = is_member.map(|(name, _)| name.clone()).collect();
        facts.name = Some(user.name);
    }
    Ok(facts)
}
