//! Reads the kernel's log from its oldest record, so that a fault from before our start counts.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use sguard_daemon::IDLE;
use sguard_daemon::bell::Bell;
use sguard_health::{Kmsg, Scanner};
use sguard_sys::fs::failed;

use crate::Watch;

pub const LOG: &str = "/dev/kmsg";

pub struct KernelLog {
    file: BufReader<File>,
    line: Vec<u8>,
    scanner: Scanner,
    /// The last record that had been taken in when it was opened.
    done: Option<u64>,
    last: Option<u64>,
    /// It is a plain file, which is always ready to be read.
    has_end: bool,
}

impl KernelLog {
    pub fn open(watch: &Watch) -> io::Result<Self> {
        let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(LOG);
        watch.state().is_log_readable = opened.is_ok();
        Ok(Self {
            // The kernel hands out only whole records, which can have 8 KiB.
            file: BufReader::with_capacity(
                16 << 10,
                opened.map_err(failed("open", Path::new(LOG)))?,
            ),
            line: Vec::new(),
            scanner: Scanner::default(),
            done: watch.state().ledger.cursor,
            last: None,
            has_end: false,
        })
    }

    /// Takes in all that is there now.
    pub fn catch_up(&mut self, watch: &Watch) -> io::Result<()> {
        loop {
            match self.file.read_until(b'\n', &mut self.line) {
                Ok(_) if self.line.ends_with(b"\n") => self.take_line(watch),
                // Records were overwritten, as the next one's number will show.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                end => {
                    self.has_end = end.is_ok();
                    return Ok(());
                }
            }
        }
    }

    /// `bell` must ring on [`LOG`].
    pub fn wait(&self, bell: &Bell) {
        if self.has_end {
            bell.wait(IDLE);
        } else {
            let log = PollFd::new(self.file.get_ref().as_fd(), PollFlags::POLLIN);
            let _ = poll(&mut [log], PollTimeout::NONE);
        }
    }

    fn take_line(&mut self, watch: &Watch) {
        if let Some(Kmsg { sequence, message }) = Kmsg::parse(&String::from_utf8_lossy(&self.line))
        {
            if self.last.replace(sequence).is_some_and(|last| sequence.saturating_sub(last) > 1) {
                watch.state().log_gaps += 1;
                // The driver remembers the worst of what was lost.
                watch.suspicion.ring();
            }
            let message = message.filter(|_| Some(sequence) > self.done);
            if let Some(event) = message.and_then(|it| self.scanner.scan(sequence, it)) {
                watch.take_event(&event, Some(sequence));
            }
        }
        self.line.clear();
    }
}
