//! Unmounts what is mounted at and in a directory that a user could write to.

use std::os::fd::AsRawFd;
use std::path::Path;
use std::{fs, io};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_change, unmount};
use sguard_sys::fs::{failed, if_present};
use sguard_sys::mount_table::Mounts;

/// Each round removes one mount from each mount point, and several can be stacked.
const MOST_ROUNDS: usize = 32;

/// Detaches what is mounted below `dir`, such as a project's data, without touching it.
pub fn all_within(dir: &Path) -> io::Result<()> {
    let Some(dir) = if_present(dir.canonicalize())? else { return Ok(()) };
    let mut outcome = Ok(());
    for _ in 0..MOST_ROUNDS {
        let mounts = Mounts::read()?;
        let mut points = mounts.under(&dir).filter(|(point, _)| **point != dir).peekable();
        if points.peek().is_none() {
            return Ok(());
        }
        // A nested mount is detached with its parent, and is then not found.
        outcome = points.map(|(point, _)| detach(point)).fold(Ok(()), Result::and);
    }
    outcome.and(Err(Errno::BUSY.into())).map_err(failed("unmount what is in", &dir))
}

/// Works through a descriptor, so that a symlink in the path cannot lead to another mount.
pub fn detach(point: &Path) -> io::Result<()> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let opened = openat2(CWD, point, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
    let same = format!("/proc/thread-self/fd/{}", opened.as_raw_fd());
    // Without this, unmounting a recursive bind mount would also unmount the originals.
    mount_change(&same, MountPropagationFlags::REC | MountPropagationFlags::PRIVATE)?;
    Ok(unmount(&same, UnmountFlags::DETACH)?)
}

/// False while a process uses the mount. It is no error if nothing is mounted there.
pub fn unless_busy(point: &Path) -> io::Result<bool> {
    loop {
        match unmount(point, UnmountFlags::NOFOLLOW) {
            Ok(()) => {}
            Err(Errno::INVAL | Errno::NOENT) => return Ok(true),
            Err(Errno::BUSY) => return all_within(point).map(|()| false),
            Err(error) => return Err(failed("unmount", point)(error)),
        }
    }
}

/// Unmounts, and removes the directory, which drops the copies of the mount in other namespaces.
pub fn and_remove(point: &Path) -> io::Result<bool> {
    if !unless_busy(point)? {
        return Ok(false);
    }
    if_present(fs::remove_dir(point)).map(|_| true).map_err(failed("remove", point))
}
