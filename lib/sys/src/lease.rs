//! Finds out whether any process has a file open for writing: the kernel then refuses a read lease.

use std::fs::File;
use std::os::fd::AsRawFd;

use linux_raw_sys::general::{CIFS_SUPER_MAGIC, F_SETSIG, NFS_SUPER_MAGIC, SMB2_SUPER_MAGIC};
use nix::errno::Errno;

/// `file` is open only for reading. `None` where the kernel does not tell: on a network file
/// system, or if we neither own the file nor have `CAP_LEASE`.
pub fn is_open_for_writing(file: &File) -> Option<bool> {
    // Network file systems refuse a lease whenever their server has not offered one.
    let kind = rustix::fs::fstatfs(file).ok()?.f_type as u32;
    if [NFS_SUPER_MAGIC, CIFS_SUPER_MAGIC, SMB2_SUPER_MAGIC].contains(&kind) {
        return None;
    }
    let set = |command, value: libc::c_int| {
        // SAFETY: `file` is open, and both commands take an integer.
        Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), command, value) })
    };
    // A writer that opens the file during the lease causes a signal. SIGURG is ignored by default.
    set(F_SETSIG as libc::c_int, libc::SIGURG).ok()?;
    match set(libc::F_SETLEASE, libc::F_RDLCK) {
        Ok(_) => set(libc::F_SETLEASE, libc::F_UNLCK).ok().map(|_| false),
        Err(Errno::EAGAIN) => Some(true),
        Err(_) => None,
    }
}
