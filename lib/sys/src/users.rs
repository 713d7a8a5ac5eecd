//! Looks users up in the directory, which may take seconds.

use std::{fmt, io};

use nix::unistd::User;
use serde::{Deserialize, Serialize};

/// A user's id, and the name that it had when this was recorded.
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

pub fn uid_of(name: &str) -> io::Result<Option<u32>> {
    Ok(User::from_name(name)?.map(|user| user.uid.as_raw()))
}

pub fn home(uid: u32) -> Option<std::path::PathBuf> {
    Some(User::from_uid(uid.into()).ok()??.dir)
}
