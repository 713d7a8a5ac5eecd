//! How `sguard-controld` hands facts to the plugin in slurmctld.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::time::Duration;

use rustix::net::{SendFlags, send, sockopt};
use sguard_policy::{Snapshot, UserFacts};
use sguard_state::files::{self, Replace};
use sguard_state::format;
use sguard_state::paths::{LOOKUP_SOCKET, SLURMDBD_HIDES_JOBS};
use sguard_sys::fs::failed;
use sguard_sys::trusted::Untrusted;

/// slurmctld is blocked for this long at most. The kernel may add a clock tick, which stays within
/// the 20 ms that the manual promises.
const LONGEST_WAIT: Duration = Duration::from_millis(15);

pub const PLUGIN_SPOOL: &str = "slurmctld";

pub fn read_snapshot(file: &Path) -> io::Result<Snapshot> {
    let read = || io::Result::Ok(format::SNAPSHOT.decode(&files::read(file)?)?);
    read().map_err(failed("read", file))
}

/// Whether [`read_snapshot`] fails because others could have written or swapped the file.
pub fn is_untrusted(snapshot: &Path) -> bool {
    files::open(snapshot).is_err_and(|it| Untrusted::is_cause_of(&it))
}

/// Whether slurmdbd keeps each user's jobs from the others. `None` until it has answered once.
pub fn slurmdbd_hides_jobs() -> Option<bool> {
    files::read_to_string(SLURMDBD_HIDES_JOBS).ok()?.parse().ok()
}

pub fn note_slurmdbd_hides_jobs(hides_jobs: bool) -> io::Result<()> {
    if slurmdbd_hides_jobs() == Some(hides_jobs) {
        return Ok(());
    }
    let (text, mode) = (hides_jobs.to_string(), Permissions::from_mode(0o644));
    Replace::DURABLE.write_with(SLURMDBD_HIDES_JOBS.as_ref(), text.as_bytes(), mode)
}

/// Asks `sguard-controld` about a user who is not in the snapshot. Without `may_wait` there is no
/// answer now, but a later snapshot will have the user.
///
/// The request is the user id as four little-endian bytes. The answer is [`UserFacts`] as JSON, or
/// is empty if the daemon is already waiting for the directory about that user.
pub fn look_up(uid: u32, may_wait: bool) -> io::Result<Option<UserFacts>> {
    let socket = UnixDatagram::unbound()?;
    // With this option the kernel gives the socket an address that the answer can go to.
    sockopt::set_socket_passcred(&socket, true)?;
    socket.connect(LOOKUP_SOCKET)?;
    send(&socket, &uid.to_le_bytes(), SendFlags::DONTWAIT)?;
    if !may_wait {
        return Ok(None);
    }
    socket.set_read_timeout(Some(LONGEST_WAIT))?;
    let mut answer = vec![0; 64 << 10];
    let length = socket.recv(&mut answer)?;
    Ok((length > 0).then(|| serde_json::from_slice(&answer[..length])).transpose()?)
}
