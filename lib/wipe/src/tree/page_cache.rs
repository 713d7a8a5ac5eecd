//! Evicts a job's large files from the page cache, which is most of what the removal of a key waits
//! for.
//!
//! Left to itself, the kernel would first write out the dirty pages, and then free all pages on one
//! core.

use std::ffi::CStr;
use std::num::NonZero;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use rustix::fs::{Advice, AtFlags, FileType, OFlags, fadvise, ftruncate, statat};

use super::walk::{self, Visitor};

const LARGE_BYTES: u64 = 32 << 20;
/// Looking at every one of many small files would cost more than it saves.
const SEARCH_TIME: Duration = Duration::from_millis(10);
/// Linux writes a page out at most 35 s after it was changed, unless the disk lags.
const RECENT_SECONDS: i64 = 60;
const MOST_THREADS: u64 = 8;

struct Evictor {
    deadline: Instant,
    /// Files that were changed after this time may have dirty pages.
    unwritten_since: Option<i64>,
}

impl Visitor for Evictor {
    fn file(&mut self, dir: &OwnedFd, name: &CStr) -> io::Result<()> {
        let found = statat(dir, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let is_own = FileType::from_raw_mode(found.st_mode).is_file() && found.st_nlink == 1;
        if !is_own || (found.st_blocks as u64) < LARGE_BYTES / 512 {
            return Ok(());
        }
        let (file, started) = (walk::open(dir, name, OFlags::WRONLY)?, Instant::now());
        if self.unwritten_since.is_some_and(|since| found.st_ctime >= since) {
            ftruncate(&file, 0)?;
        } else {
            let threads = thread::available_parallelism().map_or(1, |it| it.get() as u64);
            let part = (found.st_size as u64).div_ceil(threads.min(MOST_THREADS));
            let file = &file;
            thread::scope(|scope| {
                for start in (0..found.st_size as u64).step_by(part.max(1) as usize) {
                    let free = move || fadvise(file, start, NonZero::new(part), Advice::DontNeed);
                    let _ = thread::Builder::new().spawn_scoped(scope, free);
                }
            });
        }
        self.deadline += started.elapsed();
        Ok(())
    }

    fn is_done(&self) -> bool {
        Instant::now() >= self.deadline
    }
}

/// This only saves time, so errors are ignored.
pub fn evict_large_files(top: &Path) {
    let memory = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let kib =
        memory.lines().find_map(|line| line.strip_prefix("Dirty:")?.split_whitespace().next());
    let is_behind = kib.and_then(|kib| kib.parse::<u64>().ok()) >= Some(LARGE_BYTES >> 10);
    let unwritten_since = is_behind.then(|| jiff::Timestamp::now().as_second() - RECENT_SECONDS);
    let _ =
        walk::walk(top, &mut Evictor { deadline: Instant::now() + SEARCH_TIME, unwritten_since });
}
