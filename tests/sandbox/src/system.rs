//! Short forms of the system calls and commands that the sandbox is made of.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::mount::MsFlags;
use nix::sys::wait::{WaitStatus, wait};
use nix::unistd::Pid;

/// Far more than it takes, even under an emulator.
const TIMEOUT: Duration = Duration::from_secs(120);

pub fn make_dir(dir: impl AsRef<Path>, mode: u32) -> Result<()> {
    let dir = dir.as_ref();
    fs::create_dir_all(dir)
        .and_then(|()| fs::set_permissions(dir, Permissions::from_mode(mode)))
        .with_context(|| format!("cannot make {}", dir.display()))
}

/// Replaces whatever is there, a symlink too.
pub fn write_file(file: impl AsRef<Path>, content: impl AsRef<[u8]>, mode: u32) -> Result<()> {
    copy_file(file, content.as_ref(), mode)
}

/// As [`write_file`], with all that `source` gives.
pub fn copy_file(file: impl AsRef<Path>, mut source: impl Read, mode: u32) -> Result<()> {
    let file = file.as_ref();
    let _ = fs::remove_file(file);
    (file.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| io::copy(&mut source, &mut File::create(file)?))
        .and_then(|_| fs::set_permissions(file, Permissions::from_mode(mode)))
        .with_context(|| format!("cannot write {}", file.display()))
}

/// Mounts a file system of this kind on `target`, which is made if need be.
pub fn mount(kind: &str, source: &str, target: impl AsRef<Path>, options: &str) -> Result<()> {
    let target = target.as_ref();
    fs::create_dir_all(target)?;
    nix::mount::mount(Some(source), target, Some(kind), MsFlags::empty(), Some(options))
        .with_context(|| format!("cannot mount {kind} on {}", target.display()))
}

pub fn tmpfs(target: impl AsRef<Path>, mode: u32) -> Result<()> {
    mount("tmpfs", "tmpfs", target, &format!("mode={mode:o}"))
}

/// Binds a directory, or with other `flags` changes a mount.
pub fn remount(source: Option<&Path>, target: impl AsRef<Path>, flags: MsFlags) -> Result<()> {
    let target = target.as_ref();
    fs::create_dir_all(target)?;
    nix::mount::mount(source, target, None::<&str>, flags, None::<&str>)
        .with_context(|| format!("cannot mount {}", target.display()))
}

/// A command that the terminal's Ctrl-C does not reach.
pub fn background(program: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::null()).process_group(0);
    command
}

/// Runs a program to its end, and returns what it printed.
pub fn run(program: &str, arguments: &[&str]) -> Result<String> {
    let output = background(program, arguments).output().with_context(|| {
        format!("cannot run {program}; `make sandbox` installs what is missing")
    })?;
    ensure!(
        output.status.success(),
        "{program} failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// `command`, or if that is empty a shell whose prompt names the host.
pub fn command_or_shell(command: &[OsString]) -> Vec<OsString> {
    match command {
        [] => ["env", r"PS1=\u@\h:\w\$ ", "bash", "--norc"].map(OsString::from).into(),
        _ => command.into(),
    }
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !holds()? {
        ensure!(started.elapsed() < TIMEOUT, "gave up waiting until {what}");
        // A look can start a program, so a long wait looks less often.
        let pause = started.elapsed() / 8;
        thread::sleep(pause.clamp(Duration::from_millis(20), Duration::from_millis(250)));
    }
    Ok(())
}

/// The status that a shell would report.
pub fn exit_status(status: WaitStatus) -> Option<u8> {
    match status {
        WaitStatus::Exited(_, code) => Some(code as u8),
        WaitStatus::Signaled(_, signal, _) => Some(128 + signal as u8),
        _ => None,
    }
}

/// As process 1: reaps every orphan, until `child` ends.
pub fn reap_until(child: Option<Pid>) -> Result<u8> {
    loop {
        match wait() {
            Ok(status) if child.is_some() && status.pid() == child => {
                return exit_status(status).context("the command did not end");
            }
            Ok(_) | Err(Errno::EINTR) => {}
            Err(Errno::ECHILD) => thread::sleep(Duration::from_secs(1)),
            Err(error) => return Err(error.into()),
        }
    }
}
