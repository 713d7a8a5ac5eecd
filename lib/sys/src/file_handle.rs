//! Finds a file again through another mount of its file system.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use libc::{AT_EMPTY_PATH, O_CLOEXEC, O_PATH, name_to_handle_at, open_by_handle_at};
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
    let (mut handle, mut mount_id) = (Handle { length: 128, kind: 0, bytes: [0; 128] }, 0);
    let (file, path, handle) = (file.as_raw_fd(), c"".as_ptr(), (&raw mut handle).cast());
    // SAFETY: the path ends in NUL, `handle` has the room that it states, and no pointer is kept.
    Errno::result(unsafe { name_to_handle_at(file, path, handle, &mut mount_id, AT_EMPTY_PATH) })?;
    // SAFETY: the kernel has just filled `handle`, and now only reads it.
    let opened = unsafe { open_by_handle_at(mount.as_raw_fd(), handle, O_PATH | O_CLOEXEC) };
    let opened = Errno::result(opened)?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(opened) })
}
