//! Lets root open files with a user's rights, so that the kernel decides what the user may do.

use std::ffi::CString;
use std::io;

use nix::unistd::{User, getgrouplist};
use rustix::process::{Gid, Uid, getegid, geteuid, getgroups};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

#[derive(Clone, Debug)]
pub struct Account {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
}

impl Account {
    /// Looks up the user's current groups.
    pub fn of(uid: u32) -> io::Result<Self> {
        let unknown = || io::Error::other(format!("there is no user with id {uid}"));
        let user = User::from_uid(uid.into())?.ok_or_else(unknown)?;
        let groups = getgrouplist(&CString::new(user.name)?, user.gid)?;
        let groups = groups.into_iter().map(|gid| Gid::from_raw(gid.as_raw())).collect();
        Ok(Self { groups, ..Self::plain(uid, user.gid.as_raw()) })
    }

    /// Without the user's other groups, if this host cannot look them up.
    pub fn of_or_plain(uid: u32, gid: u32) -> Self {
        Self::of(uid).unwrap_or(Self::plain(uid, gid))
    }

    pub fn plain(uid: u32, gid: u32) -> Self {
        Self { uid: Uid::from_raw(uid), gid: Gid::from_raw(gid), groups: Vec::new() }
    }

    /// Runs `work` as the user. Only this thread's effective ids change, so the user cannot trace
    /// the process. The thread can still follow links in `/proc/self/fd`, so `work` must open
    /// users' paths without following magic links.
    pub fn act<T>(&self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        if !geteuid().is_root() && geteuid() == self.uid {
            return work();
        }
        let (gid, groups) = (getegid(), getgroups()?);
        let become_user = || {
            set_thread_groups(&self.groups)?;
            set_thread_res_gid(None, self.gid, None)?;
            set_thread_res_uid(None, self.uid, None)
        };
        let result = become_user().map_err(io::Error::from).and_then(|()| work());
        set_thread_res_uid(None, Uid::ROOT, None)?;
        set_thread_res_gid(None, gid, None)?;
        set_thread_groups(&groups)?;
        result
    }
}

/// Runs `work` as the account, or with this process's own rights if there is none.
pub fn act_as<T>(account: Option<&Account>, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    match account {
        Some(account) => account.act(work),
        None => work(),
    }
}
