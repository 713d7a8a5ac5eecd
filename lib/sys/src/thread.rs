//! Named threads, and locks that survive a panic.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

pub fn spawn(name: &str, task: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name(name.into()).spawn(task).map(drop)
}

/// Gives the result of a thread that has been joined. If it panicked, so does this thread.
pub fn or_resume_panic<T>(joined: thread::Result<T>) -> T {
    joined.unwrap_or_else(|cause| std::panic::resume_unwind(cause))
}

/// A panic ends a daemon, and a plugin has to carry on after one, so poison is passed over.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Repeats `attempt` until it returns `Some`. `None` if it has not done so within `timeout`.
/// The pauses grow, as an attempt may run a command or read a whole log.
pub fn poll<T>(timeout: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let started = Instant::now();
    loop {
        let pause = (started.elapsed() / 8).max(Duration::from_millis(20));
        match attempt() {
            None if started.elapsed() < timeout => thread::sleep(pause),
            result => return result,
        }
    }
}
