//! The child process of a check. The parent can have other threads, whose locks the child inherits
//! as held. So the child allocates nothing, and makes only system calls.

use std::collections::VecDeque;
use std::ffi::CString;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::{ForkResult, fork};
use rustix::fs::{Mode, OFlags, StatVfsMountFlags, open, statvfs};
use rustix::io::{Errno, write};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::child::TimedReader;
use crate::uptime;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    /// The file system is not broken. This triggers an automount. That the directory is missing,
    /// or that the file server closes it to root, is an answer too.
    Answers,
    /// One byte can be written to an unnamed file in the directory, or in the nearest one above it
    /// that exists. It does not sync, which would wait for jobs' writes too.
    TakesWrites,
}

type Answer = Result<(), Errno>;

pub struct Child {
    /// `None` once it has been reaped.
    pid: Option<Pid>,
    /// For each directory: the uptime and the error number, each as eight bytes.
    answers: PipeReader,
    answered_at: u64,
}

impl Child {
    pub fn start(dirs: &VecDeque<PathBuf>, check: Check) -> io::Result<Self> {
        let dirs = dirs.iter().map(|dir| upwards(dir)).collect::<io::Result<Vec<_>>>()?;
        let (answers, pipe) = io::pipe()?;
        // SAFETY: the child runs only `work`, which takes no lock and allocates nothing, and `_exit`.
        match unsafe { fork() }? {
            ForkResult::Parent { child } => {
                Ok(Self { pid: Pid::from_raw(child.as_raw()), answers, answered_at: uptime() })
            }
            ForkResult::Child => {
                work(&dirs, check, &pipe);
                // SAFETY: it has no preconditions, and runs none of the parent's destructors.
                unsafe { libc::_exit(0) }
            }
        }
    }

    /// `None` if the answer has not come within `timeout` of the one before it.
    pub fn next_answer(&mut self, timeout: Duration) -> io::Result<Option<Answer>> {
        let waited = Duration::from_millis(uptime().saturating_sub(self.answered_at));
        let timeout = timeout.saturating_sub(waited).max(Duration::from_millis(10));
        let mut words = [[0; 8]; 2];
        match (TimedReader { pipe: &self.answers, timeout }).read_exact(words.as_flattened_mut()) {
            Err(error) if error.kind() == io::ErrorKind::TimedOut => return Ok(None),
            read => read.inspect_err(|_| self.wait())?,
        }
        let [at, errno] = words.map(u64::from_ne_bytes);
        self.answered_at = at;
        Ok(Some(if errno == 0 { Ok(()) } else { Err(Errno::from_raw_os_error(errno as i32)) }))
    }

    pub fn kill(&self) {
        let _ = self.pid.map(|pid| kill_process(pid, Signal::KILL));
    }

    /// For a child that has closed its pipe or given its last answer.
    pub fn wait(&mut self) {
        let reap = |pid| rustix::io::retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()));
        let _ = self.pid.take().map(reap);
    }

    pub fn has_ended(&mut self) -> bool {
        self.pid.take_if(|pid| !matches!(waitpid(Some(*pid), WaitOptions::NOHANG), Ok(None)));
        self.pid.is_none()
    }
}

/// `dir/.`, and then the same for each directory above it.
pub fn upwards(dir: &Path) -> io::Result<Vec<CString>> {
    let inside = |dir: &Path| Ok(CString::new([dir.as_os_str().as_bytes(), b"/."].concat())?);
    dir.ancestors().map(inside).collect()
}

fn work(dirs: &[Vec<CString>], check: Check, pipe: &PipeWriter) {
    close_all_but(pipe.as_raw_fd().cast_unsigned());
    let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
    for upwards in dirs {
        let answer = match (check, upwards.first()) {
            // A stat would be answered from the client's cache.
            (Check::Answers, Some(dir)) => {
                match open(dir.as_c_str(), OFlags::DIRECTORY, Mode::empty()) {
                    Ok(_) | Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS | Errno::PERM) => {
                        Ok(())
                    }
                    Err(errno) => Err(errno),
                }
            }
            _ => takes_writes(upwards),
        };
        let errno = answer.map_or_else(|errno| errno.raw_os_error() as u64, |()| 0);
        let _ = write(pipe, [uptime(), errno].map(u64::to_ne_bytes).as_flattened());
    }
}

/// A child that hangs must hold none of the parent's locks, and not the pipe that slurmd waits on.
fn close_all_but(kept: u32) {
    for (first, end) in [(0, kept), (kept + 1, u32::MAX)].into_iter().filter(|(a, b)| a < b) {
        // SAFETY: the child never returns to the code that owns these descriptors.
        if unsafe { libc::syscall(libc::SYS_close_range, first, end - 1, 0) } != 0 {
            // Before Linux 5.9.
            for descriptor in first..end.min(1024) {
                // SAFETY: as above.
                unsafe { libc::close(descriptor.cast_signed()) };
            }
        }
    }
}

pub fn takes_writes(upwards: &[CString]) -> Answer {
    for dir in upwards.iter().map(CString::as_c_str) {
        match statvfs(dir) {
            Err(Errno::NOENT) => continue,
            Ok(disk) if disk.f_flag.contains(StatVfsMountFlags::RDONLY) => return Err(Errno::ROFS),
            found => found?,
        };
        let flags = OFlags::WRONLY | OFlags::TMPFILE | OFlags::CLOEXEC;
        return match open(dir, flags, Mode::RUSR).and_then(|file| write(file, b"\n")) {
            Ok(_) | Err(Errno::OPNOTSUPP) => Ok(()),
            Err(errno) => Err(errno),
        };
    }
    Err(Errno::NOENT)
}
