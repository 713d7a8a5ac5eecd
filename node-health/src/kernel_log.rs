//! Drains the node for a fatal Xid. It has its own thread, so that a driver that hangs cannot stop it.
//!
//! An Xid is an event, not a state: it drains once, and an admin who resumes the node is believed.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use sguard_health::{Code, Event, Kmsg, Scanner};
use sguard_host::daemon::Alarm;
use sguard_host::drain::Cause;
use sguard_host::files::{Replace, failed};
use sguard_policy::{HealthSettings, Response};
use sguard_slurm::Node;

use crate::drainer::{RECHECK, log};

const LOG: &str = "/dev/kmsg";
/// The last record that has been acted on. It lies in memory, as each boot counts from 0 again.
const CURSOR: &str = "/run/sguard/kernel-log.1";
const PERIOD: Duration = Duration::from_millis(200);
/// The least time between two warnings of one code at one address.
const QUIET: Duration = Duration::from_secs(600);

pub fn start(node: Node, settings: Arc<Mutex<HealthSettings>>) -> io::Result<()> {
    let done = fs::read_to_string(CURSOR).ok().and_then(|text| text.parse().ok());
    let mut reader = Reader { node, settings, done, saved: done, muted: BTreeMap::new() };
    let forever = move || {
        let mut alarm = Alarm::new("reading the kernel's log");
        loop {
            alarm.check(reader.follow());
            thread::sleep(RECHECK);
        }
    };
    thread::Builder::new().name("kernel-log".into()).spawn(forever).map(drop)
}

struct Reader {
    node: Node,
    settings: Arc<Mutex<HealthSettings>>,
    done: Option<u64>,
    saved: Option<u64>,
    /// Until when. A GPU can report one fault thousands of times a second.
    muted: BTreeMap<(Code, String, bool), Instant>,
}

impl Reader {
    /// From the oldest record, so that a fault from before the daemon's start counts.
    fn follow(&mut self) -> io::Result<()> {
        let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(LOG);
        // The kernel hands out only whole records, which can have 8 KiB.
        let mut log =
            BufReader::with_capacity(16 << 10, opened.map_err(failed("open", Path::new(LOG)))?);
        let (mut line, mut scanner) = (Vec::new(), Scanner::default());
        loop {
            match log.read_until(b'\n', &mut line) {
                Ok(_) if line.ends_with(b"\n") => {
                    self.take(&String::from_utf8_lossy(&line), &mut scanner);
                    line.clear();
                }
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                    tracing::warn!("the kernel overwrote a part of its log before it was read");
                }
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                _ => {
                    self.save();
                    thread::sleep(PERIOD);
                }
            }
        }
    }

    fn take(&mut self, line: &str, scanner: &mut Scanner) {
        let record = Kmsg::parse(line).filter(|record| Some(record.sequence) > self.done);
        if let Some(event) = record.and_then(|it| scanner.scan(it.sequence, it.message?)) {
            self.respond(&event);
            self.done = record.map(|record| record.sequence);
        }
    }

    fn respond(&mut self, event: &Event) {
        let response =
            event.response(&self.settings.lock().unwrap_or_else(PoisonError::into_inner));
        let key = (event.code, event.pci.clone(), response == Response::Drain);
        let now = Instant::now();
        if response == Response::Ignore || self.muted.get(&key).is_some_and(|&until| now < until) {
            return;
        }
        self.muted.retain(|_, until| now < *until);
        let (fault, detail) =
            (format!("{} at {}", event.code, event.pci), format!(": {}", event.meaning()));
        if response == Response::Warn {
            tracing::warn!("{fault}{detail}");
            self.muted.insert(key, now + QUIET);
            return;
        }
        // The cursor stays before it until then, so a restart does not lose the drain.
        let (cause, mut last) = (Cause { fault, detail, job: None }, None);
        loop {
            let attempt = cause.drain(&self.node, last.as_ref());
            log(&attempt);
            if last.insert(attempt).drained.is_ok() {
                break;
            }
            thread::sleep(RECHECK);
        }
        self.muted.insert(key, Instant::now() + RECHECK);
    }

    fn save(&mut self) {
        if let Some(done) = self.done.filter(|_| self.done != self.saved) {
            let written = Replace::default().write(Path::new(CURSOR), done.to_string().as_bytes());
            self.saved = written.map_or(self.saved, |()| Some(done));
        }
    }
}
