//! `sguard data scan`.

use std::path::PathBuf;

use anyhow::Result;
use sguard_access::caller::Caller;
use sguard_data::scan;

use super::display::Rows;
use crate::{Output, parse};

#[derive(clap::Args)]
#[command(
    after_help = "Exits with 1 if the scan finds a likely identifier, or cannot read a file."
)]
pub struct Arguments {
    /// Files and folders. Within a folder, the scan follows no symlink and enters no other mount
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Also exit with 1 for a file whose format the scan does not understand
    #[arg(long)]
    strict: bool,
    /// The policy that has the site's patterns [default: sguard.toml beside slurm.conf, if there is one]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
}

pub fn run(arguments: Arguments, caller: &Caller, out: &mut Output) -> Result<bool> {
    let Arguments { paths, strict, policy } = arguments;
    let policy = parse::optional_policy(policy)?;
    let mut rows = Rows::new(out);
    let done = scan::run(caller, policy.as_ref(), &paths, strict, |path, scanned| {
        rows.add_scanned(path, scanned)
    })?;
    let note = match policy {
        None => ". This host has no policy, so the site's patterns were not used",
        Some(_) => "",
    };
    rows.finish(done.details, done.message + note)?;
    Ok(done.is_success)
}
