//! Accounts and QOS, read from slurmctld's cache. slurmctld charges jobs by that cache, and the
//! cache still answers while slurmdbd is down.

use std::collections::BTreeMap;

use sguard_slurm_config::SlurmConf;
use sguard_types::TimeLimit;

use crate::Error;
use crate::command::{self, given};

/// Each user's default account, by user id. It is empty on a cluster without slurmdbd.
pub fn default_accounts() -> Result<BTreeMap<u32, String>, Error> {
    if !SlurmConf::here()?.has_accounting() {
        return Ok(BTreeMap::new());
    }
    let of_user = |line: &str| {
        let (user, rest) = line.strip_prefix("UserName=")?.split_once(") DefAccount=")?;
        let account = given(rest.split_once(" DefWckey=")?.0)?;
        Some((user.rsplit_once('(')?.1.parse().ok()?, account.to_owned()))
    };
    Ok(show_assoc_mgr("flags=users")?.lines().filter_map(of_user).collect())
}

/// Every account, with its parent. `PrivateData` can hide accounts from users other than root.
pub fn account_parents() -> Result<BTreeMap<String, Option<String>>, Error> {
    let of_account = |line: &str| {
        let (account, rest) = line.split_once(" Account=")?.1.split_once(" UserName= ")?;
        let parent = rest.split_once("ParentAccount=")?.1.split_once(" DefAssoc=")?.0;
        Some((account.to_owned(), without_id(parent).map(String::from)))
    };
    Ok(show_assoc_mgr("flags=assoc")?.lines().filter_map(of_account).collect())
}

/// Every QOS, with its `MaxWall`.
pub fn qos_time_limits() -> Result<BTreeMap<String, Option<TimeLimit>>, Error> {
    let of_qos = |line: &str| {
        let (name, rest) = line.strip_prefix("QOS=")?.split_once('(')?;
        let minutes = rest.split_once("MaxWallPJ=")?.1.split(' ').next()?;
        Some((name.to_owned(), minutes.parse().ok().map(TimeLimit::Minutes)))
    };
    Ok(show_assoc_mgr("flags=qos")?.lines().filter_map(of_qos).collect())
}

fn show_assoc_mgr(flags: &str) -> Result<String, Error> {
    command::stdout("bin/scontrol", &["--oneliner", "show", "assoc_mgr", flags])
}

/// Slurm writes `name(7)`.
fn without_id(text: &str) -> Option<&str> {
    Some(text.rsplit_once('(')?.0)
}
