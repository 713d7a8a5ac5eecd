//! Whether one of the daemons runs on this host. Each holds a lock on its pid file.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use sguard_sys::fs::{ensure_dir, failed, if_present};
use sguard_sys::thread::poll;

use crate::files;
use crate::paths::{RUN_DIR, STATE_DIR};

#[derive(Clone, Copy, Debug)]
pub enum Daemon {
    Controld,
    Healthd,
}

impl Daemon {
    pub fn name(self) -> &'static str {
        match self {
            Self::Controld => "sguard-controld",
            Self::Healthd => "sguard-healthd",
        }
    }

    fn pid_file(self) -> PathBuf {
        Path::new(RUN_DIR).join(self.name()).with_extension("pid")
    }

    /// Makes this process the host's one such daemon, for as long as it keeps the file open.
    pub fn claim(self) -> io::Result<File> {
        if !rustix::process::geteuid().is_root() {
            return Err(io::Error::other(format!("{} must run as root", self.name())));
        }
        let path = self.pid_file();
        ensure_dir(Path::new(RUN_DIR), 0o755)?;
        ensure_dir(Path::new(STATE_DIR), 0o755)?;
        let mut file = files::open_or_create(&path)?;
        // `is_running` holds the lock for an instant, so one failure to get it proves nothing.
        if poll(Duration::from_millis(450), || file.try_lock().ok()).is_none() {
            return Err(io::Error::other(format!("{} is already running", self.name())));
        }
        file.set_len(0)?;
        writeln!(file, "{}", std::process::id()).map(|()| file)
    }

    pub fn is_running(self) -> io::Result<bool> {
        let path = self.pid_file();
        let file = if_present(files::open(&path)).map_err(failed("open", &path))?;
        Ok(file.is_some_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))))
    }
}
