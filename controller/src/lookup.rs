//! Answers the plugin's question about a user who is not in the snapshot.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;

use sguard_state::paths::LOOKUP_SOCKET;
use sguard_sys::fs::{failed, remove_if_present};
use tokio::sync::Semaphore;

use crate::directory::Directory;

/// This many look-ups can hang in the directory server before the next one has to wait.
static LOOKUPS: Semaphore = Semaphore::const_new(16);

/// Returns the task that answers.
pub fn listen(owner: u32, directory: &'static Directory) -> io::Result<impl Future<Output = ()>> {
    let (questions, answers) = bind(owner).map_err(failed("listen on", LOOKUP_SOCKET.as_ref()))?;
    Ok(async move {
        while let Ok(permit) = LOOKUPS.acquire().await {
            let (mut uid, answers) = ([0; 4], Arc::clone(&answers));
            let Ok((_, plugin)) = questions.recv_from(&mut uid).await else { continue };
            tokio::task::spawn_blocking(move || {
                let facts = directory.answer(u32::from_le_bytes(uid));
                let answer = facts.and_then(|facts| serde_json::to_vec(&facts).ok());
                // If the plugin has stopped waiting, it finds the user in the next snapshot.
                let _ = answers.send_to_addr(&answer.unwrap_or_default(), &plugin.into());
                drop(permit);
            });
        }
    })
}

/// Two handles of one socket, because tokio's cannot send to the plugin's abstract address.
fn bind(owner: u32) -> io::Result<(tokio::net::UnixDatagram, Arc<UnixDatagram>)> {
    remove_if_present(LOOKUP_SOCKET.as_ref())?;
    let socket = UnixDatagram::bind(LOOKUP_SOCKET)?;
    fs::set_permissions(LOOKUP_SOCKET, Permissions::from_mode(0o600))?;
    chown(LOOKUP_SOCKET, Some(owner), None)?;
    socket.set_nonblocking(true)?;
    Ok((tokio::net::UnixDatagram::from_std(socket.try_clone()?)?, Arc::new(socket)))
}
