//! Landlock's scope for abstract Unix sockets, which no mount namespace hides.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;

/// `struct landlock_ruleset_attr`.
#[repr(C)]
struct Ruleset {
    file_access: u64,
    network_access: u64,
    scopes: u64,
}

const ABSTRACT_UNIX_SOCKETS: u64 = 1;

/// Lets this thread, and all that it starts, reach only the abstract sockets that they make. Gives
/// false if the kernel cannot do that: it takes Linux 6.12, with Landlock turned on. It needs
/// `CAP_SYS_ADMIN`.
pub fn scope_abstract_sockets() -> io::Result<bool> {
    let ruleset = Ruleset { file_access: 0, network_access: 0, scopes: ABSTRACT_UNIX_SOCKETS };
    let size = size_of_val(&ruleset);
    // SAFETY: `ruleset` has this size, and the kernel copies it before it returns.
    let made = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, &ruleset, size, 0) };
    let made = match Errno::result(made) {
        Err(Errno::ENOSYS | Errno::EOPNOTSUPP | Errno::E2BIG) => return Ok(false),
        made => made? as RawFd,
    };
    // SAFETY: the kernel has just made this descriptor, and nothing else has it.
    let ruleset = unsafe { OwnedFd::from_raw_fd(made) };
    // SAFETY: the call takes only numbers.
    let status = unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) };
    Ok(Errno::result(status).map(|_| true)?)
}
