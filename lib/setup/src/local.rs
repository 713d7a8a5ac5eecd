//! Finds sguard's programs, writes files, runs commands and waits, all on this host.

use std::fs::{File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, io};

use anyhow::{Context, Result, ensure};
use sguard_state::files::Replace;
use sguard_sys::fs::{ensure_dir, if_present, read_regular};
use sguard_sys::thread::poll;
use sguard_sys::tool::Limits;

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// The path of one of sguard's programs: `sguard` is in `bin`, and the others in `sbin` beside it.
pub(crate) fn program(name: &str) -> io::Result<PathBuf> {
    let bin = env::current_exe()?.with_file_name("");
    let dir = if name == "sguard" { bin } else { bin.with_file_name("sbin") };
    Ok(dir.join(name))
}

/// Returns whether the file has changed. An existing file keeps its owner and mode. One that
/// already has this content is not touched, as it may be shared and read-only on this host.
pub(crate) fn write_file(file: &Path, content: &[u8], new_mode: u32) -> io::Result<bool> {
    let file = file.canonicalize().unwrap_or(file.into());
    if read_regular(&file).is_ok_and(|old| old == content) {
        return Ok(false);
    }
    let dir = file.with_file_name("");
    ensure_dir(&dir, 0o755)?;
    // The temporary file is named by process id, which two hosts that share the directory can have.
    let lock = File::open(&dir)?;
    let _ = lock.lock();
    let old = if_present(file.metadata())?;
    let mode = Permissions::from_mode(old.as_ref().map_or(new_mode, |it| it.mode()));
    Replace { durable: true, owner: old.as_ref().map(|it| it.uid()) }
        .write_with(&file, content, mode)?;
    chown(&file, None, old.map(|it| it.gid())).map(|()| true)
}

/// Fails unless the command succeeds. The error calls it `name`.
pub(crate) fn run(command: &mut Command, name: &str) -> Result<()> {
    let output = Limits::seconds(600).output(command.stdin(Stdio::null()));
    let output = output.with_context(|| format!("cannot run {name}"))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{name} failed: {}", stderr.trim());
    Ok(())
}

pub(crate) fn systemctl(arguments: &[&str]) -> Result<()> {
    run(Command::new("systemctl").args(arguments), &format!("systemctl {}", arguments.join(" ")))
}

/// Waits for a daemon that has just started. `failure` is the error if it never gets ready.
pub(crate) fn wait_until(is_ready: impl Fn() -> bool, failure: &'static str) -> Result<()> {
    poll(Duration::from_secs(60), || is_ready().then_some(())).context(failure)
}

/// Escapes `text` as one word for a shell. Glob characters stay, as `Prolog` may be a pattern.
pub(crate) fn shell_word(text: &str) -> String {
    let is_plain = |it: char| it.is_alphanumeric() || "/._-*?[]".contains(it);
    text.chars().flat_map(|it| (!is_plain(it)).then_some('\\').into_iter().chain([it])).collect()
}
