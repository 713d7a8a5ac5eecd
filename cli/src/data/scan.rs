//! `sguard data scan`.

use std::path::PathBuf;

use anyhow::Result;
use sguard_access::caller::Caller;
use sguard_data::scan;

use super::display::Rows;
use crate::Output;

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
    let (Arguments { paths, strict, policy }, mut rows) = (arguments, Rows::new(out));
    let report = |path: &_, scanned: &_| rows.add_scanned(path, scanned);
    let done = scan::run(caller, policy.as_deref(), &paths, strict, report)?;
    rows.finish(done.details, done.message)?;
    Ok(done.is_success)
}
