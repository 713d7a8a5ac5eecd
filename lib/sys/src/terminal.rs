//! Terminals: whether this process prints to one, and new ones for a child.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::pty::{OpenptyResult, openpty};
use nix::sys::termios::{SetArg, cfmakeraw, tcgetattr, tcsetattr};
use rustix::fs::{FileType, fstat, makedev};
use rustix::io::{FdFlags, fcntl_setfd};

/// For stdout and for stderr: whether it is a terminal, or `/dev/null`.
pub fn outputs_are_terminals() -> [bool; 2] {
    [io::stdout().as_fd(), io::stderr().as_fd()]
        .map(|stream| stream.is_terminal() || is_null(stream))
}

/// A new terminal that changes no byte: the end to read, and the end for a child's output.
pub fn raw_pair() -> io::Result<(impl Read + Send, OwnedFd)> {
    let OpenptyResult { master, slave } = openpty(None, None)?;
    let mut settings = tcgetattr(&slave)?;
    cfmakeraw(&mut settings);
    tcsetattr(&slave, SetArg::TCSANOW, &settings)?;
    [&master, &slave].into_iter().try_for_each(|end| fcntl_setfd(end, FdFlags::CLOEXEC))?;
    Ok((Screen(master.into()), slave))
}

struct Screen(File);

impl Read for Screen {
    /// A terminal reports its end as an error.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0
            .read(buffer)
            .or_else(|it| if it.raw_os_error() == Some(libc::EIO) { Ok(0) } else { Err(it) })
    }
}

fn is_null(stream: BorrowedFd) -> bool {
    let Ok(found) = fstat(stream) else { return false };
    FileType::from_raw_mode(found.st_mode).is_char_device() && found.st_rdev == makedev(1, 3)
}
