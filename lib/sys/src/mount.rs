//! Mounts and unmounts. Only `mount_setattr` has no safe wrapper in rustix.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use libc::{AT_EMPTY_PATH, AT_NO_AUTOMOUNT, AT_RECURSIVE, SYS_mount_setattr, syscall};
use rustix::fs::{CWD, FileType, fstat};
use rustix::io::Errno;
pub use rustix::mount::{MountFlags, MountPropagationFlags as Propagation};
use rustix::mount::{
    MoveMountFlags, OpenTreeFlags, UnmountFlags, mount, mount_bind, mount_change, move_mount,
    open_tree, unmount,
};
use rustix::path::Arg;

use crate::fs::failed;

pub const READ_ONLY: u64 = libc::MOUNT_ATTR_RDONLY;
pub const NO_SETUID: u64 = libc::MOUNT_ATTR_NOSUID;

/// For a file system that users write to.
pub const NO_SETUID_OR_DEVICES: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

/// Mounts a new file system that needs no device, such as a tmpfs.
pub fn new_file_system(dir: &Path, kind: &str, flags: MountFlags, options: &str) -> io::Result<()> {
    mount("sguard", dir, kind, flags, &*options.into_c_str()?).map_err(failed("mount", dir))
}

pub fn bind(from: &Path, point: &Path) -> io::Result<()> {
    mount_bind(from, point).map_err(failed("mount", point))
}

pub fn set_propagation(point: &Path, how: Propagation) -> io::Result<()> {
    mount_change(point, how).map_err(failed("remount", point))
}

/// Unmounts lazily. It is no error if nothing is mounted at `point`.
pub fn detach(point: &Path) -> io::Result<()> {
    match unmount(point, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW) {
        Ok(()) | Err(Errno::INVAL | Errno::NOENT) => Ok(()),
        Err(error) => Err(failed("unmount", point)(error)),
    }
}

pub fn restrict_all(point: &Path, attributes: u64) -> io::Result<()> {
    mount_setattr(CWD, point, AT_RECURSIVE, attributes, 0)
}

/// Changes only the mount at `point`, and none below it.
pub fn set_writable(point: &Path, is_writable: bool) -> io::Result<()> {
    let (set, clear) = if is_writable { (0, READ_ONLY) } else { (READ_ONLY, 0) };
    mount_setattr(CWD, point, AT_NO_AUTOMOUNT, set, clear)
}

/// A copy of a directory or file with the mounts below it, not yet mounted anywhere.
pub struct Tree(OwnedFd);

impl Tree {
    pub fn copy(from: &Path, attributes: u64) -> io::Result<Self> {
        Self::copy_at(CWD, from, attributes)
    }

    /// For a directory whose path a user could change meanwhile.
    pub fn copy_opened(dir: &OwnedFd, attributes: u64) -> io::Result<Self> {
        Self::copy_at(dir.as_fd(), Path::new(""), attributes)
    }

    fn copy_at(dir: BorrowedFd, from: &Path, attributes: u64) -> io::Result<Self> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::AT_EMPTY_PATH
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_RECURSIVE;
        let tree = open_tree(dir, from, flags).map_err(explain)?;
        mount_setattr(tree.as_fd(), Path::new(""), AT_EMPTY_PATH | AT_RECURSIVE, attributes, 0)?;
        Ok(Self(tree))
    }

    pub fn is_dir(&self) -> io::Result<bool> {
        Ok(FileType::from_raw_mode(fstat(&self.0)?.st_mode).is_dir())
    }

    pub fn mount(self, point: &Path) -> io::Result<()> {
        Ok(move_mount(&self.0, "", CWD, point, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
    }
}

fn mount_setattr(dir: BorrowedFd, path: &Path, flags: i32, set: u64, clear: u64) -> io::Result<()> {
    let change = libc::mount_attr { attr_set: set, attr_clr: clear, propagation: 0, userns_fd: 0 };
    let (dir, path, size) = (dir.as_raw_fd(), path.into_c_str()?, size_of_val(&change));
    // SAFETY: the path ends in NUL, `change` has this size, and the kernel keeps neither pointer.
    let status = unsafe { syscall(SYS_mount_setattr, dir, path.as_ptr(), flags, &change, size) };
    if status == 0 { Ok(()) } else { Err(explain(io::Error::last_os_error())) }
}

fn explain(error: impl Into<io::Error>) -> io::Error {
    let error = error.into();
    let too_old = "the kernel lacks mount_setattr; use Linux 5.12 or later";
    match error.raw_os_error() {
        Some(libc::ENOSYS) => io::Error::new(io::ErrorKind::Unsupported, too_old),
        _ => error,
    }
}
