//! Gives a backup controller that begins to gather the records from before, without which its copy
//! of the audit log would not verify.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{io, thread};

use anyhow::{Context, Result, anyhow, ensure};
use sguard_state::paths::CENTRAL_DIR;
use sguard_sys::tool::Limits;

use super::hosts::{Hosts, is_here, ssh};
use super::step::Role::Controller;
use super::step::{self, Step};

/// For the whole copy.
const LIMITS: Limits = Limits::seconds(3600);
/// While it listens, the next message to syslog starts rsyslog again.
const SOCKET: &str = "syslog.socket";

/// The backups that need a copy. What one has gathered already stays as it is.
pub fn without_log(hosts: &Hosts) -> Result<Vec<&str>> {
    let mut found = Vec::new();
    if sguard_audit_chain::hosts(Path::new(CENTRAL_DIR)).is_ok_and(|all| !all.is_empty()) {
        for host in hosts.all.iter().filter(|it| it.role == Controller && !is_here(&it.name)) {
            if hosts.on(&host.name, &[Step::Gathers])?.trim() != "yes" {
                found.push(host.name.as_str());
            }
        }
    }
    Ok(found)
}

/// Each host must have a queue for `backup` by now, which keeps all that comes after the copy.
pub fn copy_log(backup: &str) -> Result<()> {
    without_rsyslog(|| copy_to(backup))
        .with_context(|| format!("cannot copy {CENTRAL_DIR} to {backup}"))
}

fn without_rsyslog(work: impl FnOnce() -> Result<()>) -> Result<()> {
    let has_socket = step::take_all(&[Step::systemctl(&["is-active", SOCKET])]).is_ok();
    let units = if has_socket { &[SOCKET, "rsyslog"][..] } else { &["rsyslog"] };
    let systemctl = |verb| step::take_all(&[Step::systemctl(&[&[verb], units].concat())]);
    // Whatever signal ends this process, that closes the shell's input, and it starts rsyslog.
    // In a process group of its own, it gets no signal from the terminal.
    let mut restarter = Command::new("sh")
        .args(["-c", r#"read -r _; exec systemctl start "$@""#, "sh"])
        .args(units)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .context("cannot run sh")?;
    let done = systemctl("stop").and_then(|_| work());
    let started = systemctl("start");
    restarter.kill().and_then(|()| restarter.wait())?;
    started.and(done)
}

fn copy_to(host: &str) -> Result<()> {
    let (reader, writer) = io::pipe()?;
    let packer = thread::spawn(move || {
        let words = ["--create", "--directory=/", CENTRAL_DIR.trim_start_matches('/')];
        LIMITS.status(Command::new("tar").args(words).stdout(writer))
    });
    let unpacked =
        LIMITS.output(ssh(host).args(["tar", "--extract", "--directory=/"]).stdin(reader));
    let packed = packer.join().map_err(|_| anyhow!("cannot wait for tar"))?;
    let (unpacked, packed) = (unpacked.context("ssh failed")?, packed.context("tar failed")?);
    ensure!(
        packed.success() && unpacked.status.success(),
        "tar failed: {}",
        String::from_utf8_lossy(&unpacked.stderr).trim()
    );
    Ok(())
}
