//! Notes off the host how many audit records a reboot would take, while the host's own disk does
//! not take that note. The next boot counts them as lost. A disk that has turned read-only usually
//! needs a reboot, so without this the log would verify as if the records had never existed.

use std::io;
use std::sync::atomic::Ordering;
use std::time::Duration;

use sguard_audit::MemorySpool;

use crate::task::repeat;
use crate::{Common, FailureLog, IDLE, Wakeup};

const PERIOD: Duration = Duration::from_secs(2);
/// More than memory can hold. A larger note is not the daemon's, and counting it would fill `/run`.
const MOST_RECORDS: u64 = 1 << 20;

/// A place for one number, which outlasts this host's reboot and does not need its disk.
pub trait RemoteNote {
    /// 0 if there is no note.
    fn read(&self) -> io::Result<u64>;
    /// 0 removes the note.
    fn write(&self, records: u64) -> io::Result<()>;
}

/// It reads `note` once, and writes it only while a disk is failing.
pub fn keep(common: &Common, note: &impl RemoteNote) {
    let (memory, mut known) = (MemorySpool::of_host(), None);
    let mut failures = FailureLog::new("noting off this host how many audit records are in memory");
    let mut round = || {
        // An earlier boot's note has to be counted before it is overwritten.
        if known.is_none() {
            let noted = note.read()?;
            memory.count_remote_note(noted.min(MOST_RECORDS))?;
            known = Some(noted);
        }
        let on_disk = common.at_risk_on_disk.load(Ordering::Relaxed);
        let unnoted = memory.at_risk()?.saturating_sub(on_disk);
        if known != Some(unnoted) {
            note.write(unnoted)?;
            known = Some(unnoted);
        }
        io::Result::Ok(())
    };
    repeat(&Wakeup::default(), || failures.check(round()).map_or(IDLE, |()| PERIOD));
}
