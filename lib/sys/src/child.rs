//! Runs a program within a time limit. It starts no thread, so a task's plugin can use it too.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

const TIME_TO_DIE: Duration = Duration::from_millis(200);
/// How often a child is polled on a kernel without pidfd.
const PAUSE: Duration = Duration::from_millis(2);

/// Children that were killed but are stuck in the kernel. A daemon reaps them later.
static STUCK: Mutex<Vec<Child>> = Mutex::new(Vec::new());

/// A child that goes past one of these is killed, and that is an error.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub time: Duration,
    /// For stdout and for stderr.
    pub bytes: usize,
}

impl Limits {
    pub const fn seconds(seconds: u64) -> Self {
        Self { time: Duration::from_secs(seconds), bytes: usize::MAX }
    }

    /// Like `Command::output`, but stdin stays as `command` has it.
    pub fn output(self, command: &mut Command) -> io::Result<Output> {
        self.run(command.stdout(Stdio::piped()).stderr(Stdio::piped()), &[])
    }

    /// Gives the program `input` on stdin. It need not read it all.
    pub fn output_for(self, command: &mut Command, input: &[u8]) -> io::Result<Output> {
        self.run(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()), input)
    }

    /// Like `Command::status`: all three streams stay as `command` has them.
    pub fn status(self, command: &mut Command) -> io::Result<ExitStatus> {
        self.run(command, &[]).map(|output| output.status)
    }

    fn run(self, command: &mut Command, input: &[u8]) -> io::Result<Output> {
        let mut child = command.spawn()?;
        self.exchange(&mut child, input).inspect_err(|_| kill(child))
    }

    fn exchange(self, child: &mut Child, mut input: &[u8]) -> io::Result<Output> {
        let (started, end) = (Instant::now(), end_of(child));
        let mut stdin = unblocked(child.stdin.take())?;
        let mut pipes = [unblocked(child.stdout.take())?, unblocked(child.stderr.take())?];
        let mut printed = [Vec::new(), Vec::new()];
        loop {
            // The status is read before the pipes are emptied, so that no output is missed. Their
            // end is not waited for, as a process that the child left behind can hold them open.
            let status = child.try_wait()?;
            feed(&mut stdin, &mut input);
            for (pipe, bytes) in pipes.iter_mut().zip(&mut printed) {
                self.drain(pipe, bytes)?;
            }
            if let Some(status) = status {
                let [stdout, stderr] = printed;
                return Ok(Output { status, stdout, stderr });
            }
            let left = self.time.checked_sub(started.elapsed()).ok_or_else(|| late(self.time))?;
            let readable = pipes.iter().flatten().map(|pipe| PollFd::new(pipe, PollFlags::IN));
            let writable = stdin.iter().map(|pipe| PollFd::new(pipe, PollFlags::OUT));
            let ended = end.iter().map(|end| PollFd::new(end, PollFlags::IN));
            let pause = if end.is_some() { left } else { PAUSE };
            wait_for_any(readable.chain(writable).chain(ended).collect(), pause)?;
        }
    }

    /// Reads what the pipe holds now, and closes the pipe at its end.
    fn drain(self, pipe: &mut Option<File>, bytes: &mut Vec<u8>) -> io::Result<()> {
        // More than a pipe holds, but bounded, so that endless output cannot defeat the time limit.
        const MOST_AT_ONCE: usize = 2 << 20;
        let Some(open) = pipe else { return Ok(()) };
        match open.take(MOST_AT_ONCE as u64).read_to_end(bytes) {
            Ok(MOST_AT_ONCE) => {}
            Ok(_) => *pipe = None,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        match bytes.len() <= self.bytes {
            true => Ok(()),
            false => Err(io::Error::other(format!("it printed more than {} bytes", self.bytes))),
        }
    }
}

/// For output that is too long to hold: a read fails if nothing comes for `timeout`.
pub struct TimedReader<R> {
    pub pipe: R,
    pub timeout: Duration,
}

impl<R: Read + AsFd> Read for TimedReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let started = Instant::now();
        while let Some(left) = self.timeout.checked_sub(started.elapsed()) {
            if wait_for_any(vec![PollFd::new(&self.pipe, PollFlags::IN)], left)? {
                return self.pipe.read(buffer);
            }
        }
        Err(late(self.timeout))
    }
}

/// `None` if the child has not ended in time.
pub fn wait(child: &mut Child, time: Duration) -> io::Result<Option<ExitStatus>> {
    let (started, end) = (Instant::now(), end_of(child));
    loop {
        let status = child.try_wait()?;
        let Some(left) = time.checked_sub(started.elapsed()).filter(|_| status.is_none()) else {
            return Ok(status);
        };
        let ended = end.iter().map(|end| PollFd::new(end, PollFlags::IN));
        wait_for_any(ended.collect(), if end.is_some() { left } else { PAUSE })?;
    }
}

/// Does not wait for a child that is stuck in the kernel.
pub fn kill(mut child: Child) {
    let _ = child.kill();
    let is_stuck = matches!(wait(&mut child, TIME_TO_DIE), Ok(None));
    if let Ok(mut stuck) = STUCK.try_lock() {
        stuck.retain_mut(|earlier| matches!(earlier.try_wait(), Ok(None)));
        stuck.extend(is_stuck.then_some(child));
    }
}

/// A descriptor that can be read once the child has ended.
fn end_of(child: &Child) -> Option<OwnedFd> {
    pidfd_open(Pid::from_child(child), PidfdFlags::empty()).ok()
}

fn unblocked(pipe: Option<impl Into<OwnedFd>>) -> io::Result<Option<File>> {
    let pipe = pipe.map(|pipe| File::from(pipe.into()));
    pipe.iter().try_for_each(|pipe| fcntl_setfl(pipe, OFlags::NONBLOCK))?;
    Ok(pipe)
}

/// If the child has stopped reading, its status and its own message say more than a broken pipe.
fn feed(stdin: &mut Option<File>, input: &mut &[u8]) {
    match stdin.as_mut().map(|pipe| pipe.write(input)) {
        Some(Ok(written)) if written < input.len() => *input = &input[written..],
        Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => {}
        _ => *stdin = None,
    }
}

/// Whether any descriptor is ready. A signal can end the wait early.
fn wait_for_any(mut watched: Vec<PollFd>, time: Duration) -> io::Result<bool> {
    let time = Timespec::try_from(time.max(PAUSE)).ok();
    match poll(&mut watched, time.as_ref()) {
        Err(Errno::INTR) => Ok(false),
        ready => Ok(ready? > 0),
    }
}

fn late(time: Duration) -> io::Error {
    let message = format!("it did not end within {} s", time.as_secs());
    io::Error::new(io::ErrorKind::TimedOut, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    const BRIEF: Limits = Limits { time: Duration::from_millis(50), bytes: usize::MAX };

    fn shell(script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]).stdin(Stdio::null());
        command
    }

    #[test]
    fn more_than_a_pipe_holds_goes_in_and_comes_out_on_both_streams() {
        let input = vec![b'x'; 5 << 20];
        let mut command = shell("head -c 200000 /dev/zero >&2; cat; exit 3");
        let output = Limits::seconds(60).output_for(&mut command, &input).unwrap();
        assert_eq!((output.status.code(), output.stderr.len()), (Some(3), 200_000));
        assert!(output.stdout == input);
    }

    #[test]
    fn a_child_is_given_up_whether_it_is_silent_endless_or_has_closed_its_pipes() {
        for script in ["exec sleep 600", "exec yes", "exec sleep 600 <&- >&- 2>&-"] {
            let error = BRIEF.output_for(&mut shell(script), &[0; 1 << 20]).unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::TimedOut, "{script}");
        }
    }

    #[test]
    fn a_process_that_is_left_behind_is_not_waited_for() {
        let (reader, _writer) = io::pipe().unwrap();
        let mut command = shell("exec 3<&0; cat <&3 & echo done");
        let output = Limits::seconds(60).output(command.stdin(reader)).unwrap();
        assert_eq!(output.stdout, b"done\n");
    }

    #[test]
    fn too_much_output_is_an_error() {
        let error = Limits { bytes: 10, ..Limits::seconds(60) }.output(&mut shell("exec yes"));
        assert_eq!(error.unwrap_err().to_string(), "it printed more than 10 bytes");
    }

    #[test]
    fn a_long_silence_is_an_error() {
        let (pipe, _writer) = io::pipe().unwrap();
        let error = TimedReader { pipe, timeout: BRIEF.time }.read(&mut [0]).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::TimedOut);
    }
}
