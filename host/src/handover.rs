//! How `sguard-controld` hands facts to the plugin in slurmctld.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::socket::{MsgFlags, send, setsockopt, sockopt};
use sguard_policy::{Snapshot, UserFacts};

use crate::files::{self, failed};

/// Takes a user id as four little-endian bytes, and answers with [`UserFacts`] as JSON, or with
/// nothing if it is already waiting for the directory about that user.
pub const LOOKUP_SOCKET: &str = "/run/sguard/lookup.sock";

/// slurmctld stands still for this long at most. The kernel may add a tick, within the 20 ms
/// that the manual promises.
const LONGEST_WAIT: Duration = Duration::from_millis(15);

/// Exists while slurmdbd, when it last answered, showed each user the jobs of all.
pub const SLURMDBD_SHOWS_JOBS: &str = "/run/sguard/slurmdbd-shows-jobs";

/// The name of the plugin's audit spool.
pub const PLUGIN_SPOOL: &str = "slurmctld";

/// This host's. A backup controller shares the directory, and has a daemon of its own.
pub fn snapshot_file(state_save_location: &Path) -> PathBuf {
    let host = crate::name().unwrap_or_default();
    state_save_location.join(format!("sguard/{host}.json"))
}

pub fn read_snapshot(file: &Path) -> io::Result<Snapshot> {
    let read = || {
        let snapshot: Snapshot = serde_json::from_slice(&files::read(file)?)?;
        match snapshot.version {
            Snapshot::VERSION => Ok(snapshot),
            other => Err(io::Error::other(format!("it has version {other}; update sguard"))),
        }
    };
    read().map_err(failed("read", file))
}

/// Asks `sguard-controld` about a user whom the snapshot does not hold.
/// Without `may_wait` there is no answer now, but the user comes into a later snapshot.
pub fn look_up(uid: u32, may_wait: bool) -> io::Result<Option<UserFacts>> {
    let socket = UnixDatagram::unbound()?;
    // With this option the kernel gives the socket an address that the answer can go to.
    setsockopt(&socket, sockopt::PassCred, &true)?;
    socket.connect(LOOKUP_SOCKET)?;
    send(socket.as_raw_fd(), &uid.to_le_bytes(), MsgFlags::MSG_DONTWAIT)?;
    if !may_wait {
        return Ok(None);
    }
    socket.set_read_timeout(Some(LONGEST_WAIT))?;
    let mut answer = vec![0; 64 << 10];
    let length = socket.recv(&mut answer)?;
    Ok((length > 0).then(|| serde_json::from_slice(&answer[..length])).transpose()?)
}
