//! Runs slow checks beside the prolog's steps. Most of them wait for another program, and srun
//! looks for ready nodes after 100 ms and then not for another 200.

use std::panic::resume_unwind;
use std::thread::{Scope, ScopedJoinHandle};

pub enum Background<'scope, T> {
    Running(ScopedJoinHandle<'scope, T>),
    Done(T),
}

impl<'scope, T: Send + 'scope> Background<'scope, T> {
    /// Work that is not slow is done at once, as a thread would cost an ordinary job more than it saves.
    pub fn start(
        scope: &'scope Scope<'scope, '_>,
        is_slow: bool,
        work: impl FnOnce() -> T + Send + 'scope,
    ) -> Self {
        if is_slow { Self::Running(scope.spawn(work)) } else { Self::Done(work()) }
    }

    pub fn wait(self) -> T {
        match self {
            Self::Running(thread) => thread.join().unwrap_or_else(|panic| resume_unwind(panic)),
            Self::Done(result) => result,
        }
    }
}
