//! The two kinds of task: an async one on the runtime, and a blocking one on a thread of its own.
//!
//! A blocking task that hangs, on NFS or in a driver, holds only its own thread. It starts no
//! further round until the hung one ends, so threads never pile up.

use std::time::Duration;
use std::{io, panic};

use tokio::runtime::Handle;

use crate::wakeup::Wakeup;

/// Starts an async task. It must pass every call that can block to [`blocking`].
pub fn on_runtime(task: impl Future<Output = ()> + Send + 'static) {
    tokio::spawn(task);
}

/// Starts a blocking task on a thread of its own, whose `name` shows in `top -H`. The thread lasts
/// as long as the task, so the kernel does not kill an NVML child that it has started.
pub fn on_thread(name: &str, task: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let runtime = Handle::current();
    sguard_sys::thread::spawn(name, move || {
        let _context = runtime.enter();
        task();
    })
}

/// The loop of a blocking task. Each `round` returns the pause until the next, which `wakeup` can
/// cut short.
pub fn repeat(wakeup: &Wakeup, mut round: impl FnMut() -> Duration) {
    loop {
        wakeup.wait(round());
    }
}

/// Runs one blocking call for an async task. The caller limits how many run at once.
pub async fn blocking<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> T {
    let ended = tokio::task::spawn_blocking(call).await;
    ended.unwrap_or_else(|error| panic::resume_unwind(error.into_panic()))
}

/// Enters a runtime that runs on another thread, as it does for a daemon's blocking tasks.
#[cfg(test)]
pub(crate) fn enter_test_runtime() -> tokio::runtime::EnterGuard<'static> {
    use std::sync::LazyLock;

    use tokio::runtime::{Builder, Runtime};

    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        std::thread::spawn(|| RUNTIME.block_on(std::future::pending::<()>()));
        Builder::new_current_thread().enable_all().build().unwrap()
    });
    RUNTIME.enter()
}
