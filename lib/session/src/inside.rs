//! The first process of a session, and what it does before each command.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use rustix::fs::{MemfdFlags, memfd_create};
use sguard_confine::home::{self, Occasion};
use sguard_state::status;
use sguard_types::text::quoted;

/// Slurm's variables that a user sets, and that describe no job.
const SETTINGS: [&str; 4] =
    ["SLURM_CLUSTERS", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_TIME_FORMAT"];

/// The user's own file sets the prompts, so ours are added after it. bash expands `PS0` between
/// reading a command and running it.
const BASHRC: &str = r#"[ ! -r ~/.bashrc ] || . ~/.bashrc
PS1='[$SGUARD_CLASS] '$PS1
PS0='$("$SGUARD_PROGRAM" update-home)'$PS0
"#;

pub fn own_program() -> PathBuf {
    env::current_exe().unwrap_or("sguard".into())
}

/// Has the command see no job of Slurm's around it, as on a login host. A job that it submits would
/// otherwise inherit settings such as the session's one task, and its memory.
pub fn forget_job(command: &mut Command) {
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let is_of_job = |name: &String| {
        ["SLURM_", "SRUN_"].iter().any(|start| name.starts_with(start))
            && !SETTINGS.contains(&&**name)
    };
    names.filter(is_of_job).for_each(|name| _ = command.env_remove(name));
}

/// Becomes `words`, or else a shell. Jobs that it submits are charged to `account`.
pub fn exec(account: Option<&str>, words: &[OsString]) -> Result<()> {
    // It has to stay open for bash.
    let mut bashrc = File::from(memfd_create("bashrc", MemfdFlags::empty())?);
    let mut command = Command::new(words.first().map_or("bash".as_ref(), OsString::as_os_str));
    if let [_, arguments @ ..] = words {
        drop(bashrc);
        command.args(arguments);
    } else {
        bashrc.write_all(BASHRC.as_bytes())?;
        command.env("SGUARD_PROGRAM", own_program());
        command.arg("--rcfile").arg(format!("/dev/fd/{}", bashrc.as_raw_fd()));
        if let Some(problem) =
            status::own()?.filter(|job| job.home.is_none()).and_then(|job| job.home_problem)
        {
            eprintln!("sguard: warning: your home directory is read-only: {problem}");
        }
    }
    forget_job(&mut command);
    for name in ["SBATCH_ACCOUNT", "SLURM_ACCOUNT"] {
        command.envs(account.map(|account| (name, account)));
    }
    let program = quoted(&command.get_program().to_string_lossy());
    Err(command.exec()).with_context(|| format!("cannot run {program}"))
}

/// Has the next command, or the sbatch of `script`, find the user's latest edits on a login host.
pub fn update_home(script: Option<&Path>) -> Result<()> {
    let Some(home) = status::own()?.and_then(|job| job.home) else { return Ok(()) };
    let (dir, occasion) = match script {
        None => (env::current_dir().unwrap_or_default(), Occasion::Command),
        Some(script) => {
            let mut dir = script.canonicalize().or_else(|_| path::absolute(script))?;
            dir.pop();
            (dir, Occasion::Submission)
        }
    };
    // Each job's start tells of the same problems.
    let _ = home::refresh(&home, &dir, occasion);
    Ok(())
}
