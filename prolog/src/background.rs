//! Runs slow checks beside the prolog's steps. Most of them wait for another program, and srun
//! looks for ready nodes after 100 ms and then not for another 200.

use sguard_sys::thread::or_resume_panic;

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
    std::thread::scope(|scope| {
        let (check, done) = (scope.spawn(check), work());
        (or_resume_panic(check.join()), done)
    })
}
