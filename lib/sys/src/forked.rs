//! Runs a function in a child process, within a time limit.
//!
//! A thread will not do for a call that can hang: no signal ends a wait for a FUSE server that has
//! taken the request, and a process cannot exit while one of its threads waits.

use std::fs::{self, File};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use nix::unistd::{ForkResult, dup2_stderr, dup2_stdin, dup2_stdout, fork};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{
    Pid, Signal, WaitOptions, kill_process, kill_process_group, set_parent_process_death_signal,
    setpgid, waitpid,
};

use crate::child::TimedReader;

/// A child that has its result does nothing but write it.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

/// Dropping it kills the child and the programs that it has started, and does not wait for them.
pub struct Forked {
    child: Pid,
    pipe: PipeReader,
    deadline: Instant,
}

impl Forked {
    /// Fails if this process has more than one thread.
    pub fn start(time: Duration, task: impl FnOnce() -> Vec<u8>) -> io::Result<Self> {
        if fs::read_dir("/proc/self/task")?.count() != 1 {
            return Err(io::Error::other("a process with several threads cannot fork"));
        }
        let (pipe, writer) = io::pipe()?;
        // SAFETY: this is the only thread, so the child finds no lock held and no data half changed.
        match unsafe { fork() }? {
            ForkResult::Parent { child } => {
                let child = Pid::from_raw(child.as_raw()).ok_or(io::ErrorKind::InvalidData)?;
                Ok(Self { child, pipe, deadline: Instant::now() + time })
            }
            ForkResult::Child => {
                let _ = catch_unwind(AssertUnwindSafe(|| run(task, writer)));
                // SAFETY: it has no preconditions. It keeps the child from running the parent's
                // destructors, and from flushing the parent's buffers.
                unsafe { libc::_exit(0) }
            }
        }
    }

    /// Waits for the task to end, for `most` at the longest. Returns whether it has ended.
    pub fn ends_within(&self, most: Duration) -> bool {
        let left = self.deadline.saturating_duration_since(Instant::now());
        let time = Timespec::try_from(most.min(left)).ok();
        let mut watched = [PollFd::new(&self.pipe, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut watched, time.as_ref())).is_ok_and(|it| it > 0)
    }

    /// What the task has returned, which is empty if it crashed. `None` if its time has run out.
    pub fn output(self) -> io::Result<Option<Vec<u8>>> {
        if !self.ends_within(Duration::MAX) {
            return Ok(None);
        }
        let mut output = Vec::new();
        TimedReader { pipe: self.pipe.try_clone()?, timeout: WRITE_TIMEOUT }
            .read_to_end(&mut output)?;
        Ok(Some(output))
    }
}

impl Drop for Forked {
    fn drop(&mut self) {
        let _ = kill_process_group(self.child, Signal::KILL);
        // It may not have made its group yet.
        let _ = kill_process(self.child, Signal::KILL);
        let _ = waitpid(Some(self.child), WaitOptions::NOHANG);
    }
}

fn run(task: impl FnOnce() -> Vec<u8>, mut writer: PipeWriter) -> io::Result<()> {
    setpgid(None, None)?;
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // A child that cannot be killed must not keep the reader of the parent's output waiting.
    let null = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&null).and(dup2_stdout(&null)).and(dup2_stderr(&null))?;
    writer.write_all(&task())
}
