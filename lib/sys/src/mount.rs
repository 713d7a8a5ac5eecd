//! The system calls for mounts and namespaces that have no safe wrapper.

use std::cell::Cell;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::path::Path;

use libc::{AT_EMPTY_PATH, AT_FDCWD, c_int, c_long, c_uint};
use nix::NixPath;
use nix::errno::Errno;
use nix::mount::{MntFlags, umount2};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;

use crate::fs::failed;

pub const READ_ONLY: u64 = libc::MOUNT_ATTR_RDONLY;
pub const NO_SETUID: u64 = libc::MOUNT_ATTR_NOSUID;

fn set_attributes(dir: RawFd, path: &Path, flags: c_int, set: u64, clear: u64) -> io::Result<()> {
    let attributes =
        libc::mount_attr { attr_set: set, attr_clr: clear, propagation: 0, userns_fd: 0 };
    let size = size_of_val(&attributes);
    // SAFETY: the path ends in NUL, `attributes` has the size that is passed, and neither is kept.
    let status = path.with_nix_path(|path| unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            dir,
            path.as_ptr(),
            flags,
            &raw const attributes,
            size,
        )
    })?;
    Ok(Errno::result(status).map(drop)?)
}

/// For the mount at `point` and all below it.
pub fn restrict_all(point: &Path, attributes: u64) -> io::Result<()> {
    set_attributes(AT_FDCWD, point, libc::AT_RECURSIVE, attributes, 0)
}

/// For the mount at `point` alone.
pub fn set_writable(point: &Path, is_writable: bool) -> io::Result<()> {
    let (set, clear) = if is_writable { (0, READ_ONLY) } else { (READ_ONLY, 0) };
    set_attributes(AT_FDCWD, point, libc::AT_NO_AUTOMOUNT, set, clear)
}

/// A copy of a directory or file with the mounts below it, not yet mounted anywhere.
pub struct Tree(OwnedFd);

impl Tree {
    pub fn copy(from: &Path, attributes: u64) -> io::Result<Self> {
        let flags = libc::OPEN_TREE_CLONE | libc::OPEN_TREE_CLOEXEC | libc::AT_RECURSIVE as c_uint;
        // SAFETY: the path ends in NUL and is not kept.
        let fd = from.with_nix_path(|path| unsafe {
            libc::syscall(libc::SYS_open_tree, AT_FDCWD, path.as_ptr(), flags)
        })?;
        let fd = Errno::result(fd)? as RawFd;
        // SAFETY: the kernel has just made this descriptor, and nothing else has it.
        let tree = Self(unsafe { OwnedFd::from_raw_fd(fd) });
        set_attributes(fd, Path::new(""), AT_EMPTY_PATH | libc::AT_RECURSIVE, attributes, 0)?;
        Ok(tree)
    }

    pub fn is_dir(&self) -> io::Result<bool> {
        Ok(nix::sys::stat::fstat(&self.0)?.st_mode & libc::S_IFMT == libc::S_IFDIR)
    }

    pub fn mount(self, point: &Path) -> io::Result<()> {
        let (from, flags) = (self.0.as_raw_fd(), libc::MOVE_MOUNT_F_EMPTY_PATH);
        // SAFETY: the descriptor is open, and both paths end in NUL and are not kept.
        let status = point.with_nix_path(|to| unsafe {
            libc::syscall(libc::SYS_move_mount, from, c"".as_ptr(), AT_FDCWD, to.as_ptr(), flags)
        })?;
        Ok(Errno::result(status).map(drop)?)
    }
}

/// A user namespace that belongs to root, and in which every id means what it means here.
/// The kernel lets a process look into another only if both are in the same one.
pub fn new_user_namespace() -> io::Result<File> {
    let flags = c_long::from(libc::CLONE_NEWUSER | libc::SIGCHLD);
    // SAFETY: without CLONE_VM this is a fork, and the child makes only the two calls below.
    let child = Errno::result(unsafe { libc::syscall(libc::SYS_clone, flags, 0, 0, 0, 0) })?;
    if child == 0 {
        let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGKILL);
        loop {
            nix::unistd::pause();
        }
    }
    let set_up = || {
        for map in ["uid_map", "gid_map"] {
            let own = fs::read_to_string(format!("/proc/self/{map}"))?;
            let ranges = own.lines().filter_map(|line| {
                let mut fields = line.split_whitespace();
                let (first, count) = (fields.next()?, fields.nth(1)?);
                Some(format!("{first} {first} {count}\n"))
            });
            fs::write(format!("/proc/{child}/{map}"), String::from_iter(ranges))?;
        }
        File::open(format!("/proc/{child}/ns/user"))
    };
    let (namespace, child) = (set_up(), Pid::from_raw(child as libc::pid_t));
    kill(child, Signal::SIGKILL)?;
    waitpid(child, None)?;
    namespace
}

thread_local! {
    static FOR_CHILDREN: Cell<Option<RawFd>> = const { Cell::new(None) };
}

extern "C" fn move_child() {
    // SAFETY: a plain system call, which a child of a process with threads may make.
    if FOR_CHILDREN.get().is_some_and(|fd| unsafe { libc::setns(fd, libc::CLONE_NEWUSER) } != 0) {
        // SAFETY: likewise. The child must not run outside the namespace.
        unsafe { libc::_exit(127) };
    }
}

/// While it lasts, each child that this thread forks starts in the user namespace.
pub struct ChildrenJoin {
    _namespace: File,
}

impl ChildrenJoin {
    pub fn begin(namespace: File) -> io::Result<Self> {
        // SAFETY: the handler makes only system calls, and this library is never unloaded.
        match unsafe { libc::pthread_atfork(None, None, Some(move_child)) } {
            0 => FOR_CHILDREN.set(Some(namespace.as_raw_fd())),
            code => return Err(io::Error::from_raw_os_error(code)),
        }
        Ok(Self { _namespace: namespace })
    }
}

impl Drop for ChildrenJoin {
    fn drop(&mut self) {
        FOR_CHILDREN.set(None);
    }
}

/// Nothing need be mounted there.
pub fn detach(point: &Path) -> io::Result<()> {
    match umount2(point, MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW) {
        Ok(()) | Err(Errno::EINVAL | Errno::ENOENT) => Ok(()),
        Err(error) => Err(failed("unmount", point)(error)),
    }
}
