//! Landlock, for what no mount namespace keeps apart: pipes and sockets work on a read-only mount,
//! and abstract sockets are on none.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::path::Path;

use nix::errno::Errno;
use rustix::fs::{Mode, OFlags};

use crate::fs::{failed, if_present};

/// `struct landlock_ruleset_attr`.
#[repr(C)]
struct Handled {
    file_access: u64,
    network_access: u64,
    scopes: u64,
}

/// `struct landlock_path_beneath_attr`.
#[repr(C, packed)]
struct Beneath {
    allowed: u64,
    dir: RawFd,
}

const WRITE_FILE: u64 = 1 << 1;
const MAKE_SOCKET: u64 = 1 << 9;
const MAKE_PIPE: u64 = 1 << 10;
/// Without a rule for this, no file could be moved to another directory.
const MOVE: u64 = 1 << 13;
const ALL: u64 = WRITE_FILE | MAKE_SOCKET | MAKE_PIPE | MOVE;
const ABSTRACT_SOCKETS: u64 = 1;
const RULE_BENEATH: u32 = 1;

/// Whether the kernel has all of the above. That takes Linux 6.12, with Landlock turned on.
pub fn is_available() -> bool {
    Ruleset::empty().is_ok()
}

/// Under it, a thread reaches only the abstract sockets that it and its children make. It cannot
/// mount anything.
pub struct Ruleset(OwnedFd);

impl Ruleset {
    /// Lets files be written only below these directories, and sockets and pipes be made only below
    /// the `private` ones. A directory that does not exist is left out.
    pub fn new(writable: &[&Path], private: &[&Path]) -> io::Result<Self> {
        let ruleset = Self::empty()?;
        for (dirs, allowed) in [(writable, WRITE_FILE | MOVE), (private, ALL)] {
            for dir in dirs {
                if_present(ruleset.allow(dir, allowed)).map_err(failed("open", dir))?;
            }
        }
        Ok(ruleset)
    }

    fn empty() -> io::Result<Self> {
        let handled = Handled { file_access: ALL, network_access: 0, scopes: ABSTRACT_SOCKETS };
        let size = size_of_val(&handled);
        // SAFETY: `handled` has this size, and the kernel copies it before it returns.
        let made = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, &handled, size, 0) };
        let made = Errno::result(made)? as RawFd;
        // SAFETY: the kernel has just made this descriptor, and nothing else has it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(made) }))
    }

    fn allow(&self, dir: &Path, allowed: u64) -> io::Result<()> {
        let dir = rustix::fs::open(dir, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let (own, rule) = (self.0.as_raw_fd(), Beneath { allowed, dir: dir.as_raw_fd() });
        // SAFETY: `rule` is of the type that `RULE_BENEATH` names, and the kernel copies it.
        let status =
            unsafe { libc::syscall(libc::SYS_landlock_add_rule, own, RULE_BENEATH, &rule, 0) };
        Ok(Errno::result(status).map(drop)?)
    }
}

impl AsFd for Ruleset {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Puts this thread, and all that it starts, under a [`Ruleset`]. It needs `CAP_SYS_ADMIN`, and is
/// safe after a fork.
pub fn restrict(ruleset: BorrowedFd) -> nix::Result<()> {
    // SAFETY: the call takes only numbers.
    let status = unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) };
    Errno::result(status).map(drop)
}
