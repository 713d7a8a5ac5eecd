//! What both daemons share. This is the only library that links tokio.
//!
//! A daemon is a list of tasks on one single-threaded runtime, which drives the timers, signals and
//! sockets, and waits for checks, verifiers and hooks. A call that can block, which is any use of a
//! file, the directory server or Slurm, never runs on the runtime's thread: see [`task`].

#![forbid(unsafe_code)]

pub mod audit;
pub mod audit_metrics;
mod common;
pub mod metrics;
pub mod policy_watcher;
pub mod remote_note;
pub mod site_command;
pub mod task;
mod wakeup;

use std::fmt::Display;
use std::time::Duration;
use std::{io, panic, process};

use sd_notify::NotifyState;
pub use sguard_incident::failure_log::FailureLog;
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};

pub use crate::common::Common;
pub use crate::wakeup::Wakeup;

/// The pause of a task that expects a wake-up, in case the wake-up is lost.
pub const IDLE: Duration = Duration::from_secs(30);

/// Runs a daemon until SIGTERM or SIGINT. `start` may block; it starts the tasks, and what it
/// returns is kept until the end. When it has returned, systemd is told that the daemon is ready.
///
/// The process exits without waiting for any task, so each task must survive a kill at any moment.
pub fn run<T: Send + 'static, E: Display + Send + 'static>(
    start: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> ! {
    tracing_subscriber::fmt().with_target(false).with_writer(io::stderr).init();
    exit_on_panic();
    // The pool keeps its threads. With an empty pool, tokio panics if a job has used up the node's
    // pids, and the daemon might not be able to start again.
    let for_ever = Duration::from_secs(u32::MAX.into());
    let runtime = Builder::new_current_thread().thread_keep_alive(for_ever).enable_all().build();
    // The runtime is never dropped, as that would wait for a blocking call that is stuck.
    runtime.unwrap_or_else(|it| fail(it)).block_on(async {
        for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
            let mut signal = signal(kind).unwrap_or_else(|it| fail(it));
            tokio::spawn(async move { signal.recv().await.inspect(|()| process::exit(0)) });
        }
        let ready = |_: &T| drop(sd_notify::notify(false, &[NotifyState::Ready]));
        let _kept =
            task::blocking(move || start().inspect(ready)).await.unwrap_or_else(|it| fail(it));
        std::future::pending().await
    })
}

fn fail(error: impl Display) -> ! {
    eprintln!("sguard: {error:#}");
    process::exit(1)
}

/// A panic would otherwise end only its own task. After an exit, systemd restarts the whole daemon.
fn exit_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::exit(101);
    }));
}

/// Feeds systemd's watchdog while `is_working` holds and the runtime's timers fire. Returns at once
/// if there is no watchdog.
pub fn feed_watchdog(is_working: impl Fn() -> bool) {
    let mut microseconds = 0;
    if sd_notify::watchdog_enabled(false, &mut microseconds) {
        task::repeat(&Wakeup::default(), || {
            if is_working() {
                let _ = sd_notify::notify(false, &[NotifyState::Watchdog]);
            }
            Duration::from_micros(microseconds / 3)
        });
    }
}
