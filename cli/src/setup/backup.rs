//! Gives a backup controller that begins to gather the records from before, without which its copy
//! of the audit log would not verify.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use sguard_audit::CENTRAL_DIR;

use super::hosts::{Hosts, is_here, ssh};
use super::step::Role::Controller;
use super::step::{self, Step};

/// What a backup has gathered already stays as it is.
pub fn copy_log(hosts: &Hosts) -> Result<()> {
    if !sguard_audit::hosts(Path::new(CENTRAL_DIR)).is_ok_and(|all| !all.is_empty()) {
        return Ok(());
    }
    for host in hosts.all.iter().filter(|it| it.role == Controller && !is_here(&it.name)) {
        if hosts.on(&host.name, &[Step::Gathers])?.trim() == "yes" {
            continue;
        }
        // New records wait on their hosts meanwhile, which then send them to both.
        step::take_all(&[Step::systemctl(&["stop", "rsyslog"])])?;
        let copied = copy_to(&host.name);
        step::take_all(&[Step::systemctl(&["start", "rsyslog"])])?;
        copied.with_context(|| format!("cannot copy {CENTRAL_DIR} to {}", host.name))?;
    }
    Ok(())
}

fn copy_to(host: &str) -> Result<()> {
    let mut packer = Command::new("tar")
        .args(["--create", "--directory=/", CENTRAL_DIR.trim_start_matches('/')])
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot run tar")?;
    let archive = packer.stdout.take().context("tar has no output")?;
    let unpacked = ssh(host).args(["tar", "--extract", "--directory=/"]).stdin(archive).output();
    let (packed, unpacked) = (packer.wait()?, unpacked.context("cannot run ssh")?);
    ensure!(
        packed.success() && unpacked.status.success(),
        "tar failed: {}",
        String::from_utf8_lossy(&unpacked.stderr).trim()
    );
    Ok(())
}
