//! Runs slow checks beside the prolog's steps. Most of them wait for another program, and srun
//! looks for ready nodes after 100 ms and then not for another 200.

use std::{panic, thread};

/// Runs `check` while `work` runs. A check that is not slow just runs first, as a thread would cost
/// an ordinary job more than it saves.
pub fn beside<C: Send, W>(
    is_slow: bool,
    check: impl FnOnce() -> C + Send,
    work: impl FnOnce() -> W,
) -> (C, W) {
    if !is_slow {
        return (check(), work());
    }
    thread::scope(|scope| {
        let (check, done) = (scope.spawn(check), work());
        (check.join().unwrap_or_else(|cause| panic::resume_unwind(cause)), done)
    })
}
