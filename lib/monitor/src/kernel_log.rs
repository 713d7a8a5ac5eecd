//! Reads Xid errors from the kernel's log. It starts at the oldest record, so that errors from
//! before the daemon's start count too.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::OpenOptionsExt;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::OFlags;
use sguard_health::{Kmsg, Scanner};
use sguard_sys::fs::failed;

use crate::{Monitor, Task};

pub const LOG: &str = "/dev/kmsg";

pub struct KernelLog {
    file: BufReader<File>,
    line: Vec<u8>,
    scanner: Scanner,
    /// The records up to this number had already been handled when the log was opened.
    done: Option<u64>,
    /// The number of the last record read.
    last: Option<u64>,
    is_regular_file: bool,
}

impl KernelLog {
    pub fn open(monitor: &Monitor) -> io::Result<Self> {
        let opened =
            File::options().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(LOG);
        monitor.state().is_log_readable = opened.is_ok();
        Ok(Self {
            // The kernel returns only whole records, which can be 8 KiB long.
            file: BufReader::with_capacity(16 << 10, opened.map_err(failed("open", LOG.as_ref()))?),
            line: Vec::new(),
            scanner: Scanner::default(),
            done: monitor.state().health.cursor,
            last: None,
            is_regular_file: false,
        })
    }

    /// Reads every record that is available, without waiting for more.
    pub fn catch_up(&mut self, monitor: &Monitor) -> io::Result<()> {
        loop {
            match self.file.read_until(b'\n', &mut self.line) {
                Ok(_) if self.line.ends_with(b"\n") => self.take_line(monitor),
                // Records were overwritten. The next record's number shows the gap.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                end => {
                    // The device reports EAGAIN where a regular file ends.
                    self.is_regular_file = end.is_ok();
                    return Ok(());
                }
            }
        }
    }

    /// Blocks until there is a new record. Returns false at once if [`LOG`] is a regular file,
    /// which cannot be polled: the caller must then wait for the file to change.
    pub fn wait_for_record(&self) -> bool {
        if !self.is_regular_file {
            let _ = poll(&mut [PollFd::new(self.file.get_ref(), PollFlags::IN)], None);
        }
        !self.is_regular_file
    }

    fn take_line(&mut self, monitor: &Monitor) {
        let line = String::from_utf8_lossy(&self.line).into_owned();
        self.line.clear();
        let Some(Kmsg { sequence, message }) = Kmsg::parse(&line) else { return };
        if self.last.replace(sequence).is_some_and(|last| sequence.saturating_sub(last) > 1) {
            monitor.state().log_gaps += 1;
            // A fatal error among the lost records also shows in a sample of the GPUs.
            (monitor.wake)(Task::SampleGpus);
        }
        let message = message.filter(|_| Some(sequence) > self.done);
        if let Some(event) = message.and_then(|it| self.scanner.scan(sequence, it)) {
            monitor.observe_event(&event, Some(sequence));
        }
    }
}
