//! What both daemons do alike.

use std::fmt::Display;
use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use sd_notify::NotifyState;

use crate::bell::Bell;
use crate::files::{self, ensure_dir, failed, if_present};

const RUN_DIR: &str = "/run/sguard";
/// The pause of a task that its bell will wake, in case that fails.
pub const IDLE: Duration = Duration::from_secs(30);
/// Changes come in bursts, and the program that makes them gets to finish first.
const GATHER: Duration = Duration::from_millis(200);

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
    /// From here on a panic in any thread ends the process, so that it is restarted whole.
    pub fn claim(self) -> io::Result<File> {
        if !nix::unistd::geteuid().is_root() {
            return Err(io::Error::other(format!("{} must run as root", self.name())));
        }
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            std::process::exit(101);
        }));

        let path = self.pid_file();
        ensure_dir(Path::new(RUN_DIR), 0o755)?;
        ensure_dir(Path::new("/var/lib/sguard"), 0o755)?;
        let mut file = files::open_or_create(&path)?;
        // `is_running` holds the lock for an instant, so one failure proves nothing.
        for _ in 0..10 {
            if file.try_lock().is_ok() {
                file.set_len(0)?;
                writeln!(file, "{}", std::process::id())?;
                return Ok(file);
            }
            thread::sleep(Duration::from_millis(50));
        }
        Err(io::Error::other(format!("{} is already running", self.name())))
    }

    pub fn is_running(self) -> io::Result<bool> {
        let path = self.pid_file();
        let file = if_present(files::open(&path)).map_err(failed("open", &path))?;
        Ok(file.is_some_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))))
    }
}

/// Tells systemd, if that started us, that the daemon is up.
pub fn say_ready() {
    let _ = sd_notify::notify(false, &[NotifyState::Ready]);
}

/// Keeps systemd's watchdog, if there is one, from restarting us while `is_working` holds.
pub fn feed_watchdog(is_working: impl Fn() -> bool + Send + 'static) -> io::Result<()> {
    let mut microseconds = 0;
    if !sd_notify::watchdog_enabled(false, &mut microseconds) {
        return Ok(());
    }
    repeat("watchdog", Bell::default(), move || {
        if is_working() {
            let _ = sd_notify::notify(false, &[NotifyState::Watchdog]);
        }
        Duration::from_micros(microseconds / 3)
    })
}

pub fn spawn(name: &str, task: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name(name.into()).spawn(task).map(drop)
}

/// Runs `round` on a thread of its own: now, after each pause that it gives, and soon after `bell` rings.
pub fn repeat(
    name: &str,
    bell: Bell,
    mut round: impl FnMut() -> Duration + Send + 'static,
) -> io::Result<()> {
    spawn(name, move || {
        loop {
            if bell.wait(round()) {
                thread::sleep(GATHER);
                bell.wait(Duration::ZERO);
            }
        }
    })
}

/// A panic ends a daemon, and a plugin has to carry on after one, so poison is passed over.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Logs a step that is tried again and again: when it starts to fail, and when it recovers.
#[derive(Debug)]
pub struct Alarm {
    step: &'static str,
    failure: Option<String>,
}

impl Alarm {
    pub fn new(step: &'static str) -> Self {
        Self { step, failure: None }
    }

    pub fn is_raised(&self) -> bool {
        self.failure.is_some()
    }

    pub fn check<T>(&mut self, result: Result<T, impl Display>) -> Option<T> {
        let failure = result.as_ref().err().map(ToString::to_string);
        match &failure {
            _ if failure == self.failure => {}
            Some(cause) => tracing::error!("{} fails: {cause}", self.step),
            None => tracing::info!("{} works again", self.step),
        }
        self.failure = failure;
        result.ok()
    }
}
