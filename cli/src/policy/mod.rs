//! `sguard policy`.

pub mod check;
pub mod replay;
pub mod show;
pub mod test;

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use sguard_policy::{Policy, PolicyError, PolicyText};
use sguard_state::paths;

use crate::Output;

pub struct Loaded {
    pub text: PolicyText,
    pub policy: Policy,
}

impl Loaded {
    /// `file`, or the one beside slurm.conf.
    pub fn file(file: Option<PathBuf>) -> Result<Self, PolicyError> {
        Self::parse(sguard_policy_file::read(&file.unwrap_or_else(paths::policy))?)
    }

    /// `file`, or the policy in force: while the one beside slurm.conf is broken, the last good one.
    pub fn live(file: Option<PathBuf>) -> Result<Self, PolicyError> {
        match file {
            Some(_) => Self::file(file),
            None => Self::file(None)
                .or_else(|error| Self::parse(sguard_policy_file::last_good().ok_or(error)?)),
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
