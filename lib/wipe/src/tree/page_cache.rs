//! Evicts a job's large files from the page cache, which is most of the wait for a key's removal.
//! The kernel would first write out the dirty pages, and then free all pages on one core.

use std::cell::Cell;
use std::num::NonZero;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::fs::{Advice, OFlags, fadvise, ftruncate};

use super::walk::{Entry, open, walk};

const LARGE_BYTES: u64 = 32 << 20;
/// Looking at every one of many small files would cost more than it saves.
const SEARCH_TIME: Duration = Duration::from_millis(10);
/// Linux writes a page out at most 35 s after it was changed, unless the disk lags.
const RECENT_SECONDS: i64 = 60;
const MOST_THREADS: u64 = 8;

/// This only saves time, so errors are ignored.
pub fn evict_large_files(top: &Path) {
    let memory = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let kib = memory.lines().find_map(|it| it.strip_prefix("Dirty:")?.split_whitespace().next());
    let is_behind = kib.and_then(|kib| kib.parse::<u64>().ok()) >= Some(LARGE_BYTES >> 10);
    // A file that was changed after this time may have dirty pages.
    let unwritten_since = jiff::Timestamp::now().as_second() - RECENT_SECONDS;
    let deadline = Cell::new(Instant::now() + SEARCH_TIME);
    let evict = |entry: Entry| {
        let large = entry.regular_file()?.filter(|it| it.st_blocks as u64 >= LARGE_BYTES / 512);
        let Some(found) = large.filter(|it| it.st_nlink == 1) else { return Ok(()) };
        let (file, started) = (open(entry.parent, entry.name, OFlags::WRONLY)?, Instant::now());
        if is_behind && found.st_ctime >= unwritten_since {
            ftruncate(&file, 0)?;
        } else {
            free_on_all_cores(&file, found.st_size as u64);
        }
        deadline.set(deadline.get() + started.elapsed());
        Ok(())
    };
    let _ = walk(top, || Instant::now() >= deadline.get(), evict);
}

fn free_on_all_cores(file: &OwnedFd, size: u64) {
    let threads = thread::available_parallelism().map_or(1, |it| it.get() as u64);
    let part = size.div_ceil(threads.min(MOST_THREADS));
    thread::scope(|scope| {
        for start in (0..size).step_by(part.max(1) as usize) {
            let free = move || fadvise(file, start, NonZero::new(part), Advice::DontNeed);
            let _ = thread::Builder::new().spawn_scoped(scope, free);
        }
    });
}
