//! Finds the person who started this process, even through sudo or su.

use std::{env, fs};

use rustix::process::getuid;

use crate::users::{self, Person};

/// The user who logged in. The kernel keeps this id, and sudo and su do not change it.
pub fn login_uid() -> Option<u32> {
    fs::read_to_string("/proc/self/loginuid").ok()?.parse().ok().filter(|&id| id != u32::MAX)
}

/// The user who ran sudo. It comes from the environment, so only root's process may trust it.
pub fn sudo_uid() -> Option<u32> {
    let by_name = || users::uid_of(&env::var("SUDO_USER").ok()?).ok()?;
    env::var("SUDO_UID").ok().and_then(|uid| uid.parse().ok()).or_else(by_name)
}

/// The person behind a command that runs as root.
pub fn admin() -> u32 {
    login_uid().filter(|&uid| uid != 0).or_else(sudo_uid).unwrap_or(getuid().as_raw())
}

pub fn admin_name() -> String {
    Person::with_uid(admin()).name
}
