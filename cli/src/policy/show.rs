//! `sguard policy show`.

use std::path::PathBuf;

use anyhow::Result;
use sguard_policy_file::Loaded;

use super::report;
use crate::Output;

pub fn run(file: Option<PathBuf>, out: &mut Output) -> Result<bool> {
    match Loaded::file(file).map(|loaded| loaded.policy) {
        Err(error) => return report(&error, out),
        Ok(policy) if out.json => out.document(&policy)?,
        Ok(policy) => {
            for (heading, rows) in policy.sections() {
                out.line(heading)?;
                let width = rows.iter().map(|(key, _)| key.len()).fold(15, usize::max);
                rows.iter().try_for_each(|(key, value)| {
                    out.line(format_args!("  {key:<width$} {value}"))
                })?;
            }
        }
    }
    Ok(true)
}
