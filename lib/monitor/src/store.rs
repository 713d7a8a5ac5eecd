//! The ledger as a file, and an admin's request to let go of the GPUs. Both lie in memory, as a
//! reboot ends them.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use sguard_health::NodeHealth;
use sguard_state::daemon::Daemon;
use sguard_state::files::{self, Replace};
use sguard_state::paths::{GPUS_RELEASED, HEALTH};
use sguard_sys::fs::{ensure_dir, failed, if_present};

use crate::uptime;

/// More than the longest time between two looks at the host.
const FRESH_MILLISECONDS: u64 = 240_000;

#[derive(Serialize, Deserialize)]
pub struct Stored<L = NodeHealth> {
    #[serde(flatten)]
    pub ledger: L,
    /// The daemon's process id, and the uptime at which it wrote this.
    watched: Option<(i32, u64)>,
}

impl Stored {
    pub fn is_watched(&self) -> bool {
        self.watched.is_some_and(|(pid, at)| {
            // Only root can see the daemon's lock.
            let exists = || kill(Pid::from_raw(pid), None) != Err(Errno::ESRCH);
            uptime() < at + FRESH_MILLISECONDS
                && Daemon::Healthd.is_running().unwrap_or_else(|_| exists())
        })
    }
}

pub fn read() -> io::Result<Option<Stored>> {
    let read = || {
        let stored: Stored = serde_json::from_slice(&files::read(HEALTH)?)?;
        match stored.ledger.version {
            NodeHealth::VERSION => Ok(stored),
            other => Err(io::Error::other(format!("it has version {other}; update sguard"))),
        }
    };
    if_present(read()).map_err(failed("read", Path::new(HEALTH)))
}

pub(crate) fn write(ledger: &NodeHealth, is_daemon: bool) -> io::Result<()> {
    let (file, stored) = (
        Path::new(HEALTH),
        Stored { ledger, watched: is_daemon.then(|| (Pid::this().as_raw(), uptime())) },
    );
    if !is_daemon {
        file.parent().map_or(Ok(()), |dir| ensure_dir(dir, 0o755))?;
    }
    Replace::default().write_with(
        file,
        &serde_json::to_vec(&stored)?,
        Permissions::from_mode(0o644),
    )
}

pub fn release_gpus(time: Duration) -> io::Result<()> {
    let until = uptime().saturating_add(time.as_millis().try_into().unwrap_or(u64::MAX));
    Replace::default().write(Path::new(GPUS_RELEASED), until.to_string().as_bytes())
}

pub fn are_gpus_released() -> bool {
    files::read_to_string(GPUS_RELEASED)
        .is_ok_and(|until| until.parse().is_ok_and(|it: u64| uptime() < it))
}
