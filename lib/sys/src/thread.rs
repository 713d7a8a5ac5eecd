//! Named threads, and locks that survive a panic.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{io, thread};

pub fn spawn(name: &str, task: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name(name.into()).spawn(task).map(drop)
}

/// A panic ends a daemon, and a plugin has to carry on after one, so poison is passed over.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
