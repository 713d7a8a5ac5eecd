//! Creates a job's scratch, and destroys it.
//!
//! Plain scratch is a directory. Any other scratch is a directory inside a holder that only root
//! can enter, and is bind-mounted where the job finds it. The holder can be a volume of its own.

mod busy;
mod image;
mod key;
mod methods;
mod plan;
mod volume;

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use sguard_audit::event::Destroyed;
use sguard_slurm::ScriptEnv;
use sguard_state::scratch::ScratchDir;
use sguard_sys::fs::failed;
use sguard_sys::mount;

use self::busy::Wait;
pub use self::image::Claim;
pub(crate) use self::methods::{free_space, leftover};
pub use self::plan::{Candidates, ScratchRequest};
use crate::tree::{self, page_cache, unmount};

/// How long the whole destruction of a scratch waits for open files.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

/// After a failure, [`Candidates::discard`] removes what was created. `unlimited` is how much of
/// the disk an image may take if the scratch has no limit.
pub fn create(scratch: &mut ScratchDir, job: &ScriptEnv, unlimited: Claim) -> io::Result<()> {
    // Job ids wrap round, and an old scratch that could not be deleted may still have the name.
    tree::remove(&scratch.path)?;
    make_dir(&scratch.path)?;
    if let Some(holder) = &scratch.holder {
        make_dir(&holder.path)?;
        methods::create(scratch, unlimited)?;
        // Across a mount, `mv` copies. A file that was only renamed would be lost with the key.
        mount::bind(&scratch.data(), &scratch.path)?;
    }
    let mut own = scratch.path.clone();
    if let Some(link) = &scratch.link {
        own.push("scratch");
        make_dir(&own)?;
        tree::remove(link)?;
        symlink(&own, link).map_err(failed("make", link))?;
    }
    chown(&own, Some(job.uid), Some(job.gid)).map_err(failed("hand over", &own))?;
    scratch.holder.iter_mut().for_each(|holder| holder.is_made = true);
    Ok(())
}

/// Makes the job's files unreadable; [`leftover`] names what stays on the disk. It is safe to call
/// again, after a crash at any point.
pub fn destroy(scratch: &ScratchDir) -> io::Result<Destroyed> {
    let wait = Wait::new(&scratch.path, BUSY_TIMEOUT);
    scratch.link.as_deref().map_or(Ok(()), tree::remove)?;
    // The job's owner can have mounted something on plain scratch too.
    let unmount = if scratch.holder.is_some() { unmount::and_remove } else { unmount::unless_busy };
    wait.until(|| unmount(&scratch.path))?;
    if scratch.encrypted {
        page_cache::evict_large_files(&scratch.data());
    }
    methods::destroy(scratch, wait)
}

/// For scratch that cannot be destroyed: only processes that hold it open can still reach it.
pub(crate) fn abandon(scratch: &ScratchDir) {
    let volume = methods::volume_of(scratch);
    if let Some(keyring) = methods::keyring(scratch) {
        let _ = key::remove(scratch, keyring, Wait::new(&scratch.path, Duration::ZERO));
    }
    for point in [&scratch.path].into_iter().chain(volume.map(|volume| &volume.path)) {
        let _ = point.canonicalize().and_then(|point| unmount::detach(&point));
        let _ = fs::remove_dir(point);
    }
    let _ = volume.map(methods::release);
}

fn make_dir(dir: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(dir).map_err(failed("make", dir))
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut text = path.as_os_str().to_owned();
    text.push(suffix);
    text.into()
}
