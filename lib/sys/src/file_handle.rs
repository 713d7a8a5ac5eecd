//! Finds a file again through another mount of its file system.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::errno::Errno;

/// The kernel's `struct file_handle`, with room for its largest.
#[repr(C)]
struct Handle {
    length: libc::c_uint,
    kind: libc::c_int,
    bytes: [u8; 128],
}

/// Opens with `O_PATH`, so that the open causes no fanotify event of its own.
pub fn reopen(file: BorrowedFd, mount: BorrowedFd) -> io::Result<OwnedFd> {
    let (mut handle, mut mount_id) =
        (Handle { length: 128, kind: 0, bytes: [0; 128] }, 0 as libc::c_int);
    let (handle, path, flags) = (&raw mut handle, c"".as_ptr(), libc::AT_EMPTY_PATH);
    // SAFETY: the path ends in NUL, `handle` has the room that it states, and both outputs outlive the call.
    Errno::result(unsafe {
        libc::syscall(
            libc::SYS_name_to_handle_at,
            file.as_raw_fd(),
            path,
            handle,
            &raw mut mount_id,
            flags,
        )
    })?;
    let flags = libc::O_PATH | libc::O_CLOEXEC;
    // SAFETY: the kernel has just filled `handle`, and now only reads it.
    let opened = Errno::result(unsafe {
        libc::syscall(libc::SYS_open_by_handle_at, mount.as_raw_fd(), handle, flags)
    })?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(opened as libc::c_int) })
}
