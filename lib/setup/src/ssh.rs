//! Reaches other hosts through root's ssh.

use std::io;
use std::process::Command;

use crate::local::{program, shell_word};

/// ssh passes further arguments to a shell on `host`, so they have to be escaped.
pub(crate) fn ssh(host: &str) -> Command {
    let mut ssh = Command::new("ssh");
    ssh.args(["-o", "BatchMode=yes", "-o", "ConnectTimeout=20", "--", host]);
    ssh
}

/// `sguard SUBCOMMAND` on another host, where the program must have the same path as here.
pub fn sguard_on(host: &str, slurm_conf: Option<&str>, subcommand: &str) -> io::Result<Command> {
    let mut ssh = ssh(host);
    if let Some(file) = slurm_conf {
        ssh.args(["env", &format!("SLURM_CONF={}", shell_word(file))]);
    }
    ssh.args([&shell_word(&program("sguard")?.to_string_lossy()), subcommand]);
    Ok(ssh)
}

pub(crate) fn without_domain(host: &str) -> &str {
    host.split('.').next().unwrap_or_default()
}

pub fn is_this_host(name: &str) -> bool {
    name == "localhost" || sguard_sys::host_name().is_ok_and(|own| own == without_domain(name))
}
