//! Closes the pipes that slurmstepd has inherited from slurmd by mistake.
//!
//! slurmd takes a prolog or an epilog to have ended when the pipe of its output closes. Before
//! 25.11.4 (Slurm's ticket 22906), another job's slurmstepd that starts at the same moment can
//! inherit that pipe. The script's job then stays in its prolog, or keeps its node, until the other
//! job ends. It takes a node that starts dozens of jobs at once, as for an array.

use std::fs;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileTypeExt;

/// slurmd keeps the descriptors below this one from slurmstepd.
const FIRST_LEAKED: RawFd = 256;

/// # Safety
/// This process is a slurmstepd in `slurm_spank_init`. Until then it opens only a few files, and
/// none of its tasks' pipes, so nothing in it knows of a descriptor from [`FIRST_LEAKED`] on.
pub unsafe fn close() -> io::Result<()> {
    for entry in fs::read_dir("/proc/self/fd")? {
        let entry = entry?;
        let number = entry.file_name().to_str().and_then(|name| name.parse().ok());
        let Some(number @ FIRST_LEAKED..) = number else { continue };
        let is_pipe = fs::metadata(entry.path()).is_ok_and(|it| it.file_type().is_fifo());
        if is_pipe && survives_exec(number) {
            // SAFETY: it is open, as `fcntl` has just shown, and by the contract it has no owner.
            drop(unsafe { OwnedFd::from_raw_fd(number) });
        }
    }
    Ok(())
}

/// Only such a descriptor can have been inherited. Any other belongs to some other plugin.
fn survives_exec(number: RawFd) -> bool {
    // SAFETY: `F_GETFD` takes no pointer, changes nothing, and fails for a number that is not open.
    unsafe { libc::fcntl(number, libc::F_GETFD) == 0 }
}
