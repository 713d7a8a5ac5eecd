//! `sguard data`.

mod display;
mod expire;
mod export;
mod ingest;
mod lineage;
mod scan;
mod steward;
mod verify;

use anyhow::Result;
use nix::sys::stat::{Mode, umask};
use sguard_access::caller::Caller;

use crate::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Copy files into a store, with a manifest of their checksums and origin
    Ingest(ingest::Arguments),
    /// Check a store against its manifests
    Verify(verify::Arguments),
    /// Find likely identifiers in files. It shows places, never values
    Scan(scan::Arguments),
    /// Ask for files to be let out of a store; as a steward, decide on that
    Export(export::Arguments),
    /// Show which jobs, users and stores could have fed a store or an export
    Lineage(lineage::Arguments),
    /// List the files that are past their retention, or delete a list
    Expire(expire::Arguments),
}

impl Command {
    pub fn only_reads(&self) -> bool {
        matches!(self, Self::Verify(_) | Self::Scan(_) | Self::Lineage(_))
    }
}

pub fn run(command: Command, caller: &Caller, out: &mut Output) -> Result<bool> {
    // Each file is made with the very mode that it is to have.
    umask(Mode::empty());
    match command {
        Command::Ingest(arguments) => ingest::run(arguments, caller, out),
        Command::Verify(arguments) => verify::run(&arguments, caller, out),
        Command::Scan(arguments) => scan::run(arguments, caller, out),
        Command::Export(arguments) => export::run(arguments, caller, out),
        Command::Lineage(arguments) => lineage::run(&arguments, out),
        Command::Expire(arguments) => expire::run(&arguments, caller, out),
    }
}

fn id(typed: &str) -> Result<String, &'static str> {
    Some(typed.trim().to_lowercase())
        .filter(|id| sguard_data::is_id(id))
        .ok_or("an id has 12 hex digits")
}
