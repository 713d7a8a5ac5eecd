//! Creates a job's scratch, and destroys it.
//!
//! Plain scratch is a directory. Any other scratch is a directory inside a holder that only root
//! can enter, and is bind-mounted where the job finds it. The holder can be a volume of its own.

mod busy;
mod key;
mod methods;
mod plan;
mod reserve;
mod volume;

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, chown, symlink};
use std::path::{Path, PathBuf};

use sguard_audit::event::Destroyed;
use sguard_state::scratch::ScratchDir;
use sguard_sys::fs::{context, failed};
use sguard_sys::mount;
use sguard_types::ScratchMethod;

use self::busy::Wait;
pub use self::plan::{Candidates, ScratchRequest};
use crate::tree::{page_cache, remove, unmount};

/// The job that a scratch is for.
#[derive(Clone, Copy)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
    /// Then a scratch without a limit may take most of the disk.
    pub has_whole_node: bool,
}

/// After a failure, [`discard`] removes what was created.
pub fn create(scratch: &mut ScratchDir, owner: Owner) -> io::Result<()> {
    create_parts(scratch, owner).map_err(of_method(scratch.method()))?;
    scratch.holder.iter_mut().for_each(|holder| holder.is_made = true);
    Ok(())
}

fn create_parts(scratch: &mut ScratchDir, owner: Owner) -> io::Result<()> {
    // Job ids wrap round, and an old scratch that could not be deleted may still have the name.
    remove::tree(&scratch.path)?;
    make_dir(&scratch.path)?;
    if let Some(holder) = &scratch.holder {
        make_dir(&holder.path)?;
        methods::create(scratch, owner.has_whole_node)?;
        // Across a mount, `mv` copies. A file that was only renamed would be lost with the key.
        mount::bind(&scratch.data(), &scratch.path)?;
    }
    let mut own = scratch.path.clone();
    if let Some(link) = &scratch.link {
        own.push("scratch");
        make_dir(&own)?;
        remove::tree(link)?;
        symlink(&own, link).map_err(failed("make", link))?;
    }
    chown(&own, Some(owner.uid), Some(owner.gid)).map_err(failed("hand over", &own))
}

/// Makes the job's files unreadable; [`leftover`] names what stays on the disk. It is safe to call
/// again, after a crash at any point.
pub fn destroy(scratch: &ScratchDir) -> io::Result<Destroyed> {
    let wait = Wait::for_users_of(&scratch.path);
    scratch.link.as_deref().map_or(Ok(()), remove::tree)?;
    // The job's owner can have mounted something on plain scratch too.
    let unmount = if scratch.holder.is_some() { unmount::and_remove } else { unmount::unless_busy };
    wait.until(|| unmount(&scratch.path))?;
    if scratch.encrypted {
        page_cache::evict_large_files(&scratch.data());
    }
    let destroyed = methods::destroy(scratch, wait)?;
    if scratch.holder.is_none() {
        // A later run could get the same name, so this cannot wait.
        remove::tree(&scratch.path)?;
    }
    Ok(destroyed)
}

/// Removes all of a scratch that no job has used.
pub fn discard(scratch: &ScratchDir) -> io::Result<()> {
    destroy(scratch)?;
    leftover(scratch).map_or(Ok(()), |leftover| remove::tree(&leftover))
}

/// The unreadable image or directory that [`destroy`] leaves.
pub(crate) fn leftover(scratch: &ScratchDir) -> Option<PathBuf> {
    let holder = scratch.holder.as_ref()?;
    let path = methods::volume(scratch).map_or(holder.path.clone(), |volume| volume.image());
    // What was created is still there, even while its disk is not mounted.
    let is_on_disk = holder.is_made && methods::leaves_data_on_disk(holder.method);
    (is_on_disk || path.exists()).then_some(path)
}

/// After [`destroy`]: frees the disk, but keeps the paths that a second try expects to find.
pub(crate) fn free_space(scratch: &ScratchDir) -> io::Result<()> {
    match methods::volume(scratch) {
        Some(_) => leftover(scratch).map_or(Ok(()), |image| File::create(image).map(drop)),
        None => remove::tree(&scratch.data()),
    }
}

/// For scratch that cannot be destroyed: only processes that hold it open can still reach it.
pub(crate) fn abandon(scratch: &ScratchDir) {
    let volume = methods::volume(scratch);
    if let Some(keyring) = methods::keyring(scratch) {
        let _ = key::remove(scratch, &keyring, Wait::briefly(&scratch.path));
    }
    for point in [&scratch.path].into_iter().chain(volume.as_ref().map(|volume| &volume.point)) {
        let _ = point.canonicalize().and_then(|point| unmount::detach(&point));
        let _ = fs::remove_dir(point);
    }
    let _ = volume.map(|volume| volume.unmap());
}

fn boot_id() -> io::Result<String> {
    let file = Path::new("/proc/sys/kernel/random/boot_id");
    Ok(fs::read_to_string(file).map_err(failed("read", file))?.trim().to_owned())
}

fn of_method(method: Option<ScratchMethod>) -> impl Fn(io::Error) -> io::Error {
    context(method.map_or("plain", ScratchMethod::name))
}

fn make_dir(dir: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(dir).map_err(failed("make", dir))
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut text = path.as_os_str().to_owned();
    text.push(suffix);
    text.into()
}
