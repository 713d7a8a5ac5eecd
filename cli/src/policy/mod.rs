//! `sguard policy`.

pub mod check;
pub mod replay;
pub mod show;
pub mod test;

use anyhow::Result;
use serde_json::json;
use sguard_policy::PolicyError;

use crate::Output;

/// Prints why a policy does not load, and gives `false` for the exit code.
pub fn report(error: &PolicyError, out: &mut Output) -> Result<bool> {
    if out.json {
        out.document(&json!({ "file": error.file, "valid": false, "problems": error.problems, "warnings": [] }))?;
    } else {
        error.lines().for_each(|line| eprintln!("sguard: {line}"));
    }
    Ok(false)
}
