//! Checks a class's `console` where the user sits, for the programs that its nodes cannot tell.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use sguard_slurm::QueueEntry;
use sguard_state::{paths, status};
use sguard_sys::terminal;
use sguard_types::Console;

/// Stands in for sattach, which loads no SPANK plugin.
pub fn attach(arguments: &[OsString]) -> Result<bool> {
    let is_job = |id: &&str| id.starts_with(|it: char| it.is_ascii_digit());
    let mut steps = arguments.iter().filter_map(|word| Some(word.to_str()?.split_once('.')?.0));
    let is_on_screen = terminal::outputs_are_terminals() == [true, true];
    // With it, sattach prints the step's nodes and ends.
    let job = steps.find(is_job).filter(|_| !arguments.iter().any(|word| word == "--layout"));
    if job.is_some_and(|job| !allows(job, is_on_screen, "sattach refused")) {
        return Ok(false);
    }
    let sattach = sguard_slurm_config::program("bin/sattach");
    Err(Command::new(&sattach).args(arguments).exec())
        .with_context(|| format!("cannot run {}", sattach.display()))
}

/// For an srun whose errors go to a file, where nobody would see its node's refusal.
pub fn check_srun(job: &str) -> Result<bool> {
    Ok(allows(job, false, "srun refused"))
}

/// Says why not. What cannot be found out here is left to the job's nodes, which count the bytes.
fn allows(job: &str, is_on_screen: bool, what: &str) -> bool {
    let refusal = || {
        let name = QueueEntry::named(job).ok()?.class()?;
        let policy = sguard_policy_file::load(&paths::policy()).ok()?;
        let class =
            policy.classes.get(&name).filter(|it| it.mode == sguard_types::Mode::Enforce)?;
        let is_inside =
            status::own().ok().flatten().is_some_and(|it| it.class.as_ref() == Some(&name));
        match class.protections.console {
            _ if is_inside => None,
            Console::Any => None,
            Console::Terminal if is_on_screen => None,
            console => Some(console.refusal(&name).message(what)),
        }
    };
    refusal().inspect(|message| eprintln!("{message}")).is_none()
}
