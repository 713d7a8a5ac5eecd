//! `sguard policy`.

pub mod check;
pub mod replay;
pub mod show;
pub mod test;

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use sguard_host::handover::{read_snapshot, snapshot_file};
use sguard_host::policy_file;
use sguard_policy::{Policy, PolicyError, PolicyText};
use sguard_slurm::SlurmConf;

use crate::Output;

pub struct Loaded {
    pub text: PolicyText,
    pub policy: Policy,
}

impl Loaded {
    /// `file`, or the one beside slurm.conf.
    pub fn file(file: Option<PathBuf>) -> Result<Self, PolicyError> {
        Self::parse(policy_file::read(&file.unwrap_or_else(SlurmConf::policy_file))?)
    }

    /// `file`, or the policy in force: while the one beside slurm.conf is broken, the last good one.
    pub fn live(file: Option<PathBuf>) -> Result<Self, PolicyError> {
        let last_good = || {
            let conf = SlurmConf::here().ok()?;
            read_snapshot(&snapshot_file(conf.state_save_location())).ok()?.policy
        };
        match file {
            Some(_) => Self::file(file),
            None => Self::file(None).or_else(|error| {
                Self::parse(last_good().or_else(policy_file::last_good_on_node).ok_or(error)?)
            }),
        }
    }

    fn parse(text: PolicyText) -> Result<Self, PolicyError> {
        Ok(Self { policy: text.parse()?, text })
    }
}

pub fn report(error: &PolicyError, out: &mut Output) -> Result<bool> {
    if out.json {
        out.document(&json!({ "file": error.file, "valid": false, "problems": error.problems, "warnings": [] }))?;
    } else {
        error.lines().for_each(|line| eprintln!("sguard: {line}"));
    }
    Ok(false)
}
