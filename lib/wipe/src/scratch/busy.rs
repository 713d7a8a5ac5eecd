//! Waits for the last processes to let go of a scratch.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{io, thread};

use sguard_sys::process::Process;
use sguard_types::text::listed;

#[derive(Clone, Copy)]
pub struct Wait<'a> {
    dir: &'a Path,
    deadline: Instant,
}

impl<'a> Wait<'a> {
    pub fn new(dir: &'a Path, timeout: Duration) -> Self {
        Self { dir, deadline: Instant::now() + timeout }
    }

    /// Repeats `attempt` until it gives true. There is always one attempt after the deadline, as
    /// the first can take long and still find files in use.
    pub fn until(self, attempt: impl Fn() -> io::Result<bool>) -> io::Result<()> {
        let mut is_last = false;
        while !attempt()? {
            if is_last {
                return Err(self.still_busy());
            }
            is_last = Instant::now() >= self.deadline;
            thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    fn still_busy(self) -> io::Error {
        let dir = self.dir.canonicalize().unwrap_or(self.dir.into());
        let users = Process::all().into_iter().flatten().filter(|process| process.uses(&dir));
        let ids = listed(users.map(|process| process.id().as_raw_pid().to_string()));
        let who = if ids.is_empty() { "a process".into() } else { format!("process {ids}") };
        let message = format!("{who} still has files open in {}", self.dir.display());
        io::Error::new(io::ErrorKind::ResourceBusy, message)
    }
}
