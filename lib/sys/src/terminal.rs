//! Whether what this process prints can end up in a file or a pipe.

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{FileType, fstat, makedev};

/// For stdout and for stderr: whether it is a terminal, or `/dev/null`.
pub fn outputs_are_terminals() -> [bool; 2] {
    [io::stdout().as_fd(), io::stderr().as_fd()]
        .map(|stream| stream.is_terminal() || is_null(stream))
}

fn is_null(stream: BorrowedFd) -> bool {
    let Ok(found) = fstat(stream) else { return false };
    FileType::from_raw_mode(found.st_mode).is_char_device() && found.st_rdev == makedev(1, 3)
}
