//! How `sguard-controld` hands facts to the plugin in slurmctld.

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use nix::sys::socket::{MsgFlags, send, setsockopt, sockopt};
use sguard_policy::{Snapshot, UserFacts};

use crate::files::failed;

/// Takes a user id as four little-endian bytes, and answers with [`UserFacts`] as JSON.
pub const LOOKUP_SOCKET: &str = "/run/sguard/lookup.sock";

/// slurmctld stands still for this long at most. The kernel may add a tick, within the 20 ms
/// that the manual promises.
const LONGEST_WAIT: Duration = Duration::from_millis(15);

/// The name of the plugin's audit spool.
pub const PLUGIN_SPOOL: &str = "slurmctld";

pub fn snapshot_file(state_save_location: &Path) -> PathBuf {
    state_save_location.join("sguard/snapshot.json")
}

pub fn read_snapshot(file: &Path) -> io::Result<Snapshot> {
    let read = || {
        let snapshot: Snapshot = serde_json::from_slice(&fs::read(file)?)?;
        match snapshot.version {
            Snapshot::VERSION => Ok(snapshot),
            other => Err(io::Error::other(format!("it has version {other}; update sguard"))),
        }
    };
    read().map_err(failed("read", file))
}

/// Asks `sguard-controld` about a user whom the snapshot does not hold.
pub fn look_up(uid: u32) -> io::Result<UserFacts> {
    let socket = UnixDatagram::unbound()?;
    // With this option the kernel gives the socket an address that the answer can go to.
    setsockopt(&socket, sockopt::PassCred, &true)?;
    socket.connect(LOOKUP_SOCKET)?;
    send(socket.as_raw_fd(), &uid.to_le_bytes(), MsgFlags::MSG_DONTWAIT)?;
    socket.set_read_timeout(Some(LONGEST_WAIT))?;
    let mut answer = vec![0; 64 << 10];
    let length = socket.recv(&mut answer)?;
    Ok(serde_json::from_slice(&answer[..length])?)
}
