//! Lists the folders of a bundle. Each task with a bundle waits for this, so the folders of one
//! depth are listed in parallel.

use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, panic, thread};

use anyhow::{Result, ensure};
use sguard_sys::fs::failed;

const MOST_ENTRIES: usize = 1_000_000;
const MOST_THREADS: usize = 8;

pub type Entry = (OsString, Metadata);

/// Fails unless `top` is a file or a bundle.
pub fn image_at(top: &Path) -> Result<Metadata> {
    let found = fs::metadata(top).map_err(failed("find", top))?;
    let is_image = found.is_file() || top.join("config.json").exists();
    ensure!(is_image, "{} is no file, and no bundle with a config.json", top.display());
    Ok(found)
}

/// Calls `keep` with each folder and its entries. The order of both depends only on the names.
pub fn folders<T: Send>(
    top: &Path,
    keep: impl Fn(&Path, Vec<Entry>) -> T + Sync,
) -> io::Result<Vec<T>> {
    let threads = thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    let count = AtomicUsize::new(0);
    let read = |dir: &PathBuf| {
        let entries = list(dir, &count).map_err(failed("list", dir))?;
        let inner = entries.iter().filter(|(_, it)| it.is_dir()).map(|(name, _)| dir.join(name));
        io::Result::Ok((Vec::from_iter(inner), keep(dir, entries)))
    };
    let (mut kept, mut level) = (Vec::new(), Vec::from_iter(top.is_dir().then(|| top.to_owned())));
    while !level.is_empty() {
        let found: Vec<_> = thread::scope(|scope| {
            let shares = level.chunks(level.len().div_ceil(threads));
            let readers = shares.map(|dirs| scope.spawn(|| Vec::from_iter(dirs.iter().map(read))));
            let joined = Vec::from_iter(readers).into_iter().map(|reader| reader.join());
            joined.flat_map(|it| it.unwrap_or_else(|cause| panic::resume_unwind(cause))).collect()
        });
        level.clear();
        for folder in found {
            let (inner, it) = folder?;
            level.extend(inner);
            kept.push(it);
        }
    }
    Ok(kept)
}

fn list(dir: &Path, count: &AtomicUsize) -> io::Result<Vec<Entry>> {
    let read = |entry: io::Result<fs::DirEntry>| {
        if count.fetch_add(1, Ordering::Relaxed) >= MOST_ENTRIES {
            let cause = format!("the bundle has more than {MOST_ENTRIES} files");
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
        }
        entry.and_then(|it| Ok((it.file_name(), it.metadata()?)))
    };
    let mut entries = fs::read_dir(dir)?.map(read).collect::<io::Result<Vec<_>>>()?;
    entries.sort_unstable_by(|one, other| one.0.cmp(&other.0));
    Ok(entries)
}
