//! Deletes what is left of wiped scratch. The data is unreadable, so this can wait until the node
//! is back in service.
//!
//! Each pending deletion is a symlink to the leftover. Its name begins with the run and a hyphen.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sguard_state::files::check_dir;
use sguard_state::job_record;
use sguard_state::paths::PENDING_DELETIONS;
use sguard_sys::fs::{ensure_dir, failed, if_present};
use sguard_types::Run;

use crate::tree;

/// How long a missing leftover is waited for, as its disk may not be mounted yet.
const MISSING_GRACE: Duration = Duration::from_secs(7 * 24 * 3600);

/// Safe to call again.
pub fn schedule(leftover: &Path) -> io::Result<()> {
    ensure_dir(Path::new(PENDING_DELETIONS), 0o700)?;
    let link = Path::new(PENDING_DELETIONS).join(leftover.file_name().unwrap_or_default());
    match symlink(leftover, &link) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        made => made.map_err(failed("make", &link)),
    }
}

fn links() -> io::Result<Vec<PathBuf>> {
    let dir = Path::new(PENDING_DELETIONS);
    check_dir(dir)?;
    let links = if_present(fs::read_dir(dir)).map_err(failed("list", dir))?;
    Ok(links.into_iter().flatten().flatten().map(|link| link.path()).collect())
}

pub fn list() -> io::Result<Vec<PathBuf>> {
    Ok(links()?.iter().flat_map(fs::read_link).filter(|leftover| leftover.exists()).collect())
}

/// Also true if a leftover's disk is not mounted.
pub fn are_waiting() -> bool {
    links().is_ok_and(|links| !links.is_empty())
}

/// Goes on after a deletion that fails, and gives the first error.
pub fn delete_all() -> io::Result<()> {
    let Some(lock) = if_present(File::open(PENDING_DELETIONS))? else { return Ok(()) };
    lock.lock()?;
    links()?.iter().map(|link| delete(link)).fold(Ok(()), Result::and)
}

fn delete(link: &Path) -> io::Result<()> {
    if !link.exists() {
        let age = link.symlink_metadata()?.modified()?.elapsed().unwrap_or_default();
        return if age > MISSING_GRACE { fs::remove_file(link) } else { Ok(()) };
    }
    // While the job's record exists there can be another wipe, which has to find the leftover.
    let run = link.file_name().and_then(|name| Run::parse(name.to_str()?.split_once('-')?.0));
    if run.map_or(Ok(true), job_record::is_durably_removed)? {
        let leftover = link.read_link()?;
        if leftover.symlink_metadata().is_ok_and(|it| it.is_file()) {
            // XFS frees a deleted file's blocks later, and the next job's image needs them now.
            let _ = File::create(&leftover);
        }
        tree::remove(&leftover)?;
        fs::remove_file(link)?;
    }
    Ok(())
}
