//! Notes off the host how many audit records a reboot would take, while the host's own disk does
//! not take that note. The next boot counts them as lost. A disk that has turned read-only usually
//! needs a reboot, so without this the log would verify as if the records had never existed.

use std::io;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use sguard_audit::MemorySpool;

use crate::task::repeat;
use crate::{Common, FailureLog, IDLE, Wakeup};

const PERIOD: Duration = Duration::from_secs(2);
/// An admin can overwrite the note, and a crash of slurmctld can lose it.
const RENEWAL: Duration = Duration::from_secs(30);
/// More than memory can hold. A larger number is cut down to this, as its count would fill `/run`.
const MOST_RECORDS: u64 = 1 << 20;

/// A place for one number, which outlasts this host's reboot and does not need its disk.
pub trait RemoteNote {
    /// 0 if there is no note.
    fn read(&self) -> io::Result<u64>;
    /// 0 removes the note.
    fn write(&self, records: u64) -> io::Result<()>;
}

/// What the daemon knows of the note.
#[derive(Clone, Copy)]
enum Known {
    /// It may be an earlier boot's.
    Unread,
    /// A write has failed, and may have taken effect all the same.
    Unsure,
    Holds {
        records: u64,
        at: Instant,
    },
}

/// It reads `note` once, and writes it only while a disk is failing.
pub fn keep(common: &Common, note: &impl RemoteNote) {
    let (memory, mut known) = (MemorySpool::of_host(), Known::Unread);
    let mut failures = FailureLog::new("noting off this host how many audit records are in memory");
    repeat(&Wakeup::default(), || {
        let on_disk = common.at_risk_on_disk.load(Ordering::Relaxed);
        failures.check(update(note, &mut known, &memory, on_disk)).map_or(IDLE, |()| PERIOD)
    });
}

/// `on_disk` is the number that the host's disk has taken.
fn update(
    note: &impl RemoteNote,
    known: &mut Known,
    memory: &MemorySpool,
    on_disk: u64,
) -> io::Result<()> {
    if let Known::Unread = known {
        let records = note.read()?;
        memory.count_remote_note(records.min(MOST_RECORDS))?;
        *known = Known::Holds { records, at: Instant::now() };
    }
    let wanted = memory.at_risk()?.saturating_sub(on_disk);
    let is_current = matches!(*known, Known::Holds { records, at }
        if records == wanted && (wanted == 0 || at.elapsed() < RENEWAL));
    if !is_current {
        *known = Known::Unsure;
        note.write(wanted)?;
        *known = Known::Holds { records: wanted, at: Instant::now() };
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[derive(Default)]
    struct Note {
        records: Cell<u64>,
        writes: Cell<u32>,
        /// A write takes effect, and its answer is lost.
        times_out: Cell<bool>,
    }

    impl RemoteNote for Note {
        fn read(&self) -> io::Result<u64> {
            Ok(self.records.get())
        }

        fn write(&self, records: u64) -> io::Result<()> {
            self.records.set(records);
            self.writes.update(|writes| writes + 1);
            if self.times_out.get() { Err(io::ErrorKind::TimedOut.into()) } else { Ok(()) }
        }
    }

    fn with_two_records() -> (tempfile::TempDir, MemorySpool) {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("root.jsonl"), "{}\n{}\n").unwrap();
        let memory = MemorySpool::new(dir.path());
        (dir, memory)
    }

    #[test]
    fn nothing_is_written_while_the_disk_has_the_number() {
        let ((_dir, memory), note) = (with_two_records(), Note::default());
        update(&note, &mut Known::Unread, &memory, 2).unwrap();
        assert_eq!((note.writes.get(), memory.lost().unwrap()), (0, 0));
    }

    #[test]
    fn a_note_whose_write_timed_out_is_removed_after_the_repair() {
        let ((_dir, memory), mut known) = (with_two_records(), Known::Unread);
        let note = Note { times_out: true.into(), ..Note::default() };
        assert!(update(&note, &mut known, &memory, 0).is_err());
        assert_eq!(note.records.get(), 2);
        note.times_out.set(false);
        update(&note, &mut known, &memory, 2).unwrap();
        assert_eq!(note.records.get(), 0);
    }

    #[test]
    fn a_note_that_somebody_has_removed_comes_back() {
        let ((_dir, memory), note) = (with_two_records(), Note::default());
        for (age, expected) in [(Duration::ZERO, 0), (RENEWAL, 2)] {
            let mut known = Known::Holds { records: 2, at: Instant::now() - age };
            update(&note, &mut known, &memory, 0).unwrap();
            assert_eq!(note.records.get(), expected);
        }
    }
}
