//! rsyslog's disk queues, seen from outside. rsyslog's socket does not acknowledge a line, so only
//! the queues' files show whether rsyslog has taken it.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io;
use std::path::Path;
use std::time::SystemTime;

/// A queue holds dequeued lines too, up to the size of one of its files.
const SHORT_BYTES: u64 = 256 << 10;
/// Room for all that the socket can hold.
const RESERVE_BYTES: u64 = 4 << 20;

/// The queues in `dirs` whose `queue.filename` begins with `prefix`: one for each receiver.
pub(crate) struct Queues<'q> {
    pub dirs: &'q [&'q Path],
    pub prefix: &'static str,
}

impl Queues<'_> {
    /// rsyslog drops a line that its queue has no room for, and garbles the next ones.
    pub fn check_room(&self) -> io::Result<()> {
        let is_full = |dir: &&&Path| sguard_audit::is_disk_full(dir, |_| RESERVE_BYTES);
        self.dirs.iter().find(is_full).map_or(Ok(()), |dir| {
            let message = format!("the disk of {} is full; records wait for room", dir.display());
            Err(io::Error::new(io::ErrorKind::StorageFull, message))
        })
    }

    pub fn are_short(&self) -> bool {
        self.files().values().all(|files| {
            files.iter().map(|(_, metadata)| metadata.len()).sum::<u64>() <= SHORT_BYTES
        })
    }

    /// Whether each queue that this run of rsyslog uses has taken a line after `time`. Once a
    /// receiver has shown a wrong certificate, rsyslog drops that queue's lines until it is restarted.
    pub fn have_taken_lines(&self, time: SystemTime, run_began: SystemTime) -> bool {
        self.files().values().all(|files| {
            let changes = files.iter().filter_map(|(kind, it)| Some((kind, it.modified().ok()?)));
            // The files that hold lines are numbered.
            let is_taken = |(kind, at): (&String, _)| kind.parse::<u64>().is_ok() && at > time;
            changes.clone().all(|(_, at)| at < run_began) || changes.clone().any(is_taken)
        })
    }

    /// The extension and the metadata of each file, by the queue's name.
    fn files(&self) -> BTreeMap<String, Vec<(String, Metadata)>> {
        let mut queues = BTreeMap::<_, Vec<_>>::new();
        for entry in self.dirs.iter().flat_map(fs::read_dir).flatten().flatten() {
            let file = entry.file_name();
            if let Some((name, kind)) = file.to_str().and_then(|file| file.split_once('.'))
                && name.starts_with(self.prefix)
                && let Ok(metadata) = entry.metadata()
            {
                queues.entry(name.to_owned()).or_default().push((kind.to_owned(), metadata));
            }
        }
        queues
    }
}
