//! Looks at the host: its hardware, and its scratch disk.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use nix::sys::statvfs::{FsFlags, statvfs};
use sguard_health::ScratchDisk;
use sguard_sys::thread::spawn;
use sguard_types::Scratch;

use crate::{Watch, sysfs};

const ANSWER: Duration = Duration::from_secs(2);
/// A job can keep a sound disk busy for a long time.
const HANG: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct HostProbe {
    /// A write to the scratch disk that has not returned. It has a thread of its own.
    pending: Option<(Instant, Receiver<Option<ScratchDisk>>)>,
}

impl HostProbe {
    pub fn look(&mut self, watch: &Watch) {
        let site = watch.site();
        let policy = site.policy.as_ref().filter(|policy| {
            policy.classes.values().any(|class| class.protections.scratch != Scratch::None)
        });
        let mut host = sysfs::read("/sys".as_ref());
        host.scratch = policy.and_then(|policy| self.scratch(policy.scratch.path.clone()));
        watch.update(|ledger, now, settings| ledger.observe_host(&host, now, settings));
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

/// It does not sync, as that would wait for all that jobs have written.
fn try_scratch(dir: &Path) -> Option<ScratchDisk> {
    let free_percent = || {
        let disk = statvfs(dir)?;
        if disk.flags().contains(FsFlags::ST_RDONLY) {
            return Err(io::ErrorKind::ReadOnlyFilesystem.into());
        }
        let file = File::options().write(true).mode(0o600).custom_flags(libc::O_TMPFILE).open(dir);
        match file.and_then(|mut file| file.write_all(b"\n")) {
            Err(error) if error.kind() != io::ErrorKind::Unsupported => Err(error),
            _ => Ok((100 * disk.blocks_available()).checked_div(disk.blocks()).unwrap_or(100)),
        }
    };
    use io::ErrorKind::{NotFound, QuotaExceeded, StorageFull};
    Some(match free_percent() {
        Ok(free_percent) => ScratchDisk::Writable { free_percent },
        // The first job makes it.
        Err(error) if error.kind() == NotFound => return None,
        Err(error) if [StorageFull, QuotaExceeded].contains(&error.kind()) => {
            ScratchDisk::Writable { free_percent: 0 }
        }
        Err(error) => ScratchDisk::Failing(error.to_string()),
    })
}
