//! Samples the host's hardware and its scratch disk.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use rustix::fs::statvfs;
use sguard_health::ScratchDisk;
use sguard_sys::dir_check::takes_writes;
use sguard_sys::thread::spawn;
use sguard_types::Scratch;

use crate::{Monitor, sysfs};

/// How long a sample waits for the test write to the scratch disk.
const ANSWER: Duration = Duration::from_secs(2);
/// When a test write counts as hung. A job can keep a healthy disk busy for minutes.
const HANG: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct HostProbe {
    /// A test write that has not returned, on its own thread. No other is started meanwhile.
    pending: Option<(Instant, Receiver<Option<ScratchDisk>>)>,
}

impl HostProbe {
    pub fn sample(&mut self, monitor: &Monitor) {
        let config = monitor.config();
        let policy = config.policy.as_ref().filter(|policy| {
            policy.classes.values().any(|class| class.protections.scratch != Scratch::None)
        });
        let mut host = sysfs::read("/sys".as_ref());
        host.scratch = policy.and_then(|policy| self.scratch(policy.scratch.path.clone()));
        monitor.update(|health, now, settings| health.observe_host(&host, now, settings));
    }

    fn scratch(&mut self, dir: PathBuf) -> Option<ScratchDisk> {
        if self.pending.is_none() {
            let (sender, answer) = mpsc::channel();
            spawn("scratch", move || drop(sender.send(try_scratch(&dir)))).ok()?;
            self.pending = Some((Instant::now(), answer));
        }
        let (started, answer) = self.pending.as_ref()?;
        let Ok(disk) = answer.recv_timeout(ANSWER) else {
            let why = format!("a write has not returned for {} s", HANG.as_secs());
            return (started.elapsed() > HANG).then_some(ScratchDisk::Failing(why));
        };
        self.pending = None;
        disk
    }
}

fn try_scratch(dir: &Path) -> Option<ScratchDisk> {
    let free_percent = || {
        let disk = statvfs(dir)?;
        takes_writes(dir)?;
        io::Result::Ok((100 * disk.f_bavail).checked_div(disk.f_blocks).unwrap_or(100))
    };
    use io::ErrorKind::{NotFound, QuotaExceeded, StorageFull};
    Some(match free_percent() {
        Ok(free_percent) => ScratchDisk::Writable { free_percent },
        // The first job creates the directory.
        Err(error) if error.kind() == NotFound => return None,
        Err(error) if [StorageFull, QuotaExceeded].contains(&error.kind()) => {
            ScratchDisk::Writable { free_percent: 0 }
        }
        Err(error) => ScratchDisk::Failing(error.to_string()),
    })
}
