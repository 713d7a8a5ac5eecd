//! Configures rsyslog here to send audit records and, on a controller, also to receive them.

use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::{fs, io};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use sguard_state::paths::SYSLOG_SOCKET;
use sguard_sys::fs::{if_present, remove_if_present};

use super::NewFile;
use crate::local::{program, systemctl, write_file};

pub const SENDER_CONF: &str = "/etc/rsyslog.d/sguard-host.conf";
const RECEIVER_CONF: &str = "/etc/rsyslog.d/sguard-controller.conf";
/// Keeps the site's edits while sguard is disabled.
const DISABLED_RECEIVER_CONF: &str = "/etc/rsyslog.d/sguard-controller.off";

#[derive(Clone, Serialize, Deserialize)]
pub enum Task {
    /// Writes [`SENDER_CONF`] and the host's certificates.
    StartSending(Vec<NewFile>),
    StartReceiving,
    /// Prints "true" if this host receives records, or did until `sguard disable`.
    PrintWhetherReceiving,
    Stop,
}

impl Task {
    pub fn run(&self) -> Result<String> {
        let is_present = |file| Path::new(file).exists();
        let needs_restart = match self {
            Self::StartSending(files) => {
                let changed = files.iter().map(NewFile::write).collect::<io::Result<Vec<_>>>()?;
                changed.contains(&true) || UnixDatagram::unbound()?.connect(SYSLOG_SOCKET).is_err()
            }
            // The site may have edited the file.
            Self::StartReceiving if is_present(RECEIVER_CONF) => false,
            Self::StartReceiving => {
                let shipped = include_str!("../../../../slurm-conf/rsyslog-controller.conf")
                    .replace("/usr/local/bin/sguard", &program("sguard")?.to_string_lossy());
                let kept = if_present(fs::read_to_string(DISABLED_RECEIVER_CONF))?;
                write_file(Path::new(RECEIVER_CONF), kept.unwrap_or(shipped).as_bytes(), 0o644)?
            }
            Self::PrintWhetherReceiving => {
                let files = [RECEIVER_CONF, DISABLED_RECEIVER_CONF];
                return Ok(files.into_iter().any(is_present).to_string());
            }
            Self::Stop => {
                remove_if_present(Path::new(SENDER_CONF))?;
                if_present(fs::rename(RECEIVER_CONF, DISABLED_RECEIVER_CONF))?;
                true
            }
        };
        if needs_restart {
            systemctl(&["restart", "rsyslog"])?;
        }
        Ok(String::new())
    }
}
