//! Stores the node's faults for the prolog and the commands. A reboot clears the file, in /run.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{io, process};

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};
use sguard_health::NodeHealth;
use sguard_state::daemon::Daemon;
use sguard_state::files::Replace;
use sguard_state::format;
use sguard_state::paths::{HEALTH, RUN_DIR};
use sguard_sys::fs::ensure_dir;

use crate::{Monitor, Role, uptime};

/// More than the longest time between two samples of the host.
const FRESH_MILLISECONDS: u64 = 240_000;

#[derive(Serialize, Deserialize)]
pub struct HealthFile<H = NodeHealth> {
    #[serde(flatten)]
    pub health: H,
    /// The daemon's process id, and the uptime at which it wrote the file.
    watched: Option<(i32, u64)>,
}

impl HealthFile {
    /// Whether a running daemon keeps the file up to date.
    pub fn is_watched(&self) -> bool {
        let Some((pid, at)) = self.watched else { return false };
        // Only root can test the daemon's lock. Other users go by the process id.
        let exists =
            || Pid::from_raw(pid).is_some_and(|it| test_kill_process(it) != Err(Errno::SRCH));
        uptime() < at + FRESH_MILLISECONDS
            && Daemon::Healthd.is_running().unwrap_or_else(|_| exists())
    }
}

pub fn read() -> io::Result<Option<HealthFile>> {
    Ok(format::HEALTH.read(HEALTH)?)
}

pub(crate) fn write(monitor: &Monitor) -> io::Result<()> {
    let watched = (monitor.role == Role::Daemon).then(|| (process::id().cast_signed(), uptime()));
    let bytes = format::HEALTH.encode(&HealthFile { health: &monitor.state().health, watched })?;
    if monitor.role != Role::Daemon {
        ensure_dir(Path::new(RUN_DIR), 0o755)?;
    }
    Replace::default().write_with(Path::new(HEALTH), &bytes, Permissions::from_mode(0o644))
}
