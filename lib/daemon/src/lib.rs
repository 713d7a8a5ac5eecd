//! What both daemons do alike.

#![forbid(unsafe_code)]

pub mod audit_metrics;
pub mod audit_pump;
pub mod bell;
pub mod metrics;
pub mod policy_watcher;

use std::fmt::Display;
use std::time::Duration;
use std::{io, thread};

use sd_notify::NotifyState;
use sguard_sys::thread::spawn;

use crate::bell::Bell;

/// The pause of a task that its bell will wake, in case that fails.
pub const IDLE: Duration = Duration::from_secs(30);
/// Changes come in bursts, and the program that makes them gets to finish first.
const GATHER: Duration = Duration::from_millis(200);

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
