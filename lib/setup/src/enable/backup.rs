//! Copies the audit log to a backup controller that has not received records before. Without the
//! earlier records, the backup's copy of the log would not verify.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{io, thread};

use anyhow::{Context, Result, anyhow, ensure};
use sguard_state::paths::CENTRAL_DIR;
use sguard_sys::tool::Limits;

use crate::hosts::{Host, Hosts, is_this_host, ssh};
use crate::local::systemctl;
use crate::step::{Role, Step, rsyslog};

const COPY_LIMITS: Limits = Limits::seconds(3600);
/// While this unit listens, the next message to syslog starts rsyslog again.
const SOCKET_UNIT: &str = "syslog.socket";

/// Returns the controllers that need no copy of the log, and the backups that need one.
pub fn split_off_new(hosts: &Hosts) -> Result<(Vec<&Host>, Vec<&Host>)> {
    let has_log =
        sguard_audit_chain::hosts(Path::new(CENTRAL_DIR)).is_ok_and(|all| !all.is_empty());
    let ask = [Step::Rsyslog(rsyslog::Task::PrintWhetherReceiving)];
    let (mut ready, mut new) = (Vec::new(), Vec::new());
    for host @ Host { name, .. } in hosts.with_role(Role::Controller) {
        let is_new = has_log && !is_this_host(name) && hosts.run_on(name, &ask)?.trim() != "true";
        if is_new { new.push(host) } else { ready.push(host) }
    }
    Ok((ready, new))
}

/// rsyslog is stopped meanwhile, so that the log does not change during the copy.
pub fn copy_log(backup: &str) -> Result<()> {
    let has_socket = systemctl(&["is-active", SOCKET_UNIT]).is_ok();
    let units = if has_socket { &[SOCKET_UNIT, "rsyslog"][..] } else { &["rsyslog"] };
    // If a signal kills this process, the shell's input closes and the shell starts rsyslog.
    // Its own process group keeps the terminal's signals from it.
    let mut restarter = Command::new("sh")
        .args(["-c", r#"read -r _; exec systemctl start "$@""#, "sh"])
        .args(units)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .context("cannot run sh")?;
    let done = systemctl(&[&["stop"], units].concat()).and_then(|()| copy_to(backup));
    let started = systemctl(&[&["start"], units].concat());
    restarter.kill().and_then(|()| restarter.wait())?;
    started.and(done)
}

fn copy_to(host: &str) -> Result<()> {
    let (reader, writer) = io::pipe()?;
    let packer = thread::spawn(move || {
        let words = ["--create", "--directory=/", CENTRAL_DIR.trim_start_matches('/')];
        COPY_LIMITS.status(Command::new("tar").args(words).stdout(writer))
    });
    let unpacked =
        COPY_LIMITS.output(ssh(host).args(["tar", "--extract", "--directory=/"]).stdin(reader));
    let packed = packer.join().map_err(|_| anyhow!("cannot wait for tar"))?;
    let (unpacked, packed) = (unpacked.context("ssh failed")?, packed.context("tar failed")?);
    let stderr = String::from_utf8_lossy(&unpacked.stderr);
    ensure!(packed.success() && unpacked.status.success(), "tar failed: {}", stderr.trim());
    Ok(())
}
