//! Reads Xid errors from the kernel's log. It starts at the oldest record, so that errors from
//! before the daemon's start count too.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::OpenOptionsExt;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::OFlags;
use sguard_health::{Kmsg, Scanner};
use sguard_sys::fs::failed;

use crate::Monitor;

pub const LOG: &str = "/dev/kmsg";

pub fn open(monitor: &Monitor) -> io::Result<File> {
    let opened = File::options().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(LOG);
    monitor.state().is_log_readable = opened.is_ok();
    opened.map_err(failed("open", LOG.as_ref()))
}

/// Reads every record that is available. With `follow`, it then waits for more until a read fails.
/// A regular file cannot be polled, so `follow` has to wait for such a [`LOG`] to change.
pub fn read(log: &File, monitor: &Monitor, follow: Option<&dyn Fn()>) -> io::Result<()> {
    let (handled_before, mut last_read) = (monitor.state().health.cursor, None);
    let mut scanner = Scanner::default();
    let mut take = |Kmsg { sequence, message }: Kmsg| {
        if last_read.replace(sequence).is_some_and(|last| sequence.saturating_sub(last) > 1) {
            monitor.state().log_gaps += 1;
            // A fatal error among the lost records also shows in a sample of the GPUs.
            monitor.wakers.sample_gpus.wake_by_ref();
        }
        let message = message.filter(|_| Some(sequence) > handled_before);
        if let Some(event) = message.and_then(|it| scanner.scan(sequence, it)) {
            monitor.observe_event(&event, Some(sequence));
        }
    };
    // The kernel returns only whole records, which can be 8 KiB long.
    let (mut reader, mut line) = (BufReader::with_capacity(16 << 10, log), Vec::new());
    loop {
        match (reader.read_until(b'\n', &mut line), follow) {
            (Ok(_), _) if line.ends_with(b"\n") => {
                Kmsg::parse(&String::from_utf8_lossy(&line)).into_iter().for_each(&mut take);
                line.clear();
            }
            // Records were overwritten. The next record's number shows the gap.
            (Err(error), _) if error.kind() == io::ErrorKind::BrokenPipe => {}
            (Err(error), _) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            (_, None) => return Ok(()),
            // The device reports EAGAIN where a regular file ends.
            (Err(_), Some(_)) => _ = poll(&mut [PollFd::new(log, PollFlags::IN)], None),
            (Ok(_), Some(wait_for_change)) => wait_for_change(),
        }
    }
}
