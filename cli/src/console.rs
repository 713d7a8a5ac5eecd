//! The hidden commands that check a class's `console` for sattach and srun.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use sguard_access::console;
use sguard_sys::terminal;

/// Stands in for sattach, which loads no SPANK plugin.
pub fn attach(arguments: &[OsString]) -> Result<bool> {
    let is_job = |id: &&str| id.starts_with(|it: char| it.is_ascii_digit());
    let mut steps = arguments.iter().filter_map(|word| Some(word.to_str()?.split_once('.')?.0));
    let is_on_terminal = terminal::outputs_are_terminals() == [true, true];
    // With --layout, sattach only prints the step's nodes.
    let job = steps.find(is_job).filter(|_| !arguments.iter().any(|word| word == "--layout"));
    if let Some(message) = job.and_then(|job| console::refusal(job, "sattach", is_on_terminal)) {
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
