//! What is left of wiped scratch. It is unreadable, so it is deleted after the node's release.
//!
//! Each waits as a symlink to it, which one process at a time may follow up.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::files::{ensure_dir, failed, if_present};
use crate::scratch::remove;

const DIR: &str = "/var/lib/sguard/remains";

/// Safe to call again.
pub fn leave(remains: &Path) -> io::Result<()> {
    ensure_dir(Path::new(DIR), 0o700)?;
    let note = Path::new(DIR).join(remains.file_name().unwrap_or_default());
    match symlink(remains, &note) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        made => made.map_err(failed("make", &note)),
    }
}

pub fn list() -> io::Result<Vec<PathBuf>> {
    let notes = if_present(fs::read_dir(DIR)).map_err(failed("list", Path::new(DIR)))?;
    Ok(notes.into_iter().flatten().flatten().flat_map(|note| note.path().read_link()).collect())
}

/// Goes on after one that fails, and then gives the first error.
pub fn delete_all() -> io::Result<()> {
    let Some(lock) = if_present(File::open(DIR))? else { return Ok(()) };
    lock.lock()?;
    let delete = |remains: PathBuf| {
        remove::tree(&remains)?;
        fs::remove_file(Path::new(DIR).join(remains.file_name().unwrap_or_default()))
    };
    list()?.into_iter().map(delete).fold(Ok(()), Result::and)
}
