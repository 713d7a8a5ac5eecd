//! `sguard data`.

mod display;
mod expire;
mod export;
mod lineage;
mod manifest;
mod scan;

use anyhow::Result;
use rustix::fs::Mode;
use sguard_access::caller::Caller;

use crate::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Copy files into a store, with a manifest of their checksums and origin
    Ingest(manifest::Ingest),
    /// Check a store's files against its manifests
    Verify(manifest::Verify),
    /// Find likely identifiers in files. Shows where they are, but never their values
    Scan(scan::Arguments),
    /// Request a copy of files outside their store; as a steward, review such requests
    Export(export::Arguments),
    /// Show which jobs, users and stores could have contributed to a store or an export
    Lineage(lineage::Arguments),
    /// List the files that are past their retention, or delete the files of such a list
    Expire(expire::Arguments),
}

pub fn run(command: Command, caller: &Caller, out: &mut Output) -> Result<bool> {
    // The library creates each file with the exact mode that it is to have.
    rustix::process::umask(Mode::empty());
    match command {
        Command::Ingest(arguments) => manifest::ingest(arguments, caller, out),
        Command::Verify(arguments) => manifest::verify(arguments, caller, out),
        Command::Scan(arguments) => scan::run(arguments, caller, out),
        Command::Export(arguments) => export::run(arguments, caller, out),
        Command::Lineage(arguments) => lineage::run(&arguments, out),
        Command::Expire(arguments) => expire::run(&arguments, caller, out),
    }
}

fn id(typed: &str) -> Result<String, &'static str> {
    let id = typed.trim().to_lowercase();
    if sguard_data::records::is_id(&id) { Ok(id) } else { Err("an id has 12 hex digits") }
}
