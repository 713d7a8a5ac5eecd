//! The hidden commands that check a class's `console` for sattach and srun.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use sguard_access::console;

/// Stands in for sattach, which loads no SPANK plugin.
pub fn attach(arguments: &[OsString]) -> Result<bool> {
    if let Some(message) = console::refusal_of_sattach(arguments) {
        eprintln!("{message}");
        return Ok(false);
    }
    let sattach = sguard_slurm_config::program("bin/sattach");
    Err(Command::new(&sattach).args(arguments).exec())
        .with_context(|| format!("cannot run {}", sattach.display()))
}

/// For an srun whose errors go to a file, where nobody would see a refusal by the job's node.
pub fn check_srun(job: &str) -> Result<bool> {
    Ok(console::refusal(job, "srun", false).inspect(|message| eprintln!("{message}")).is_none())
}
