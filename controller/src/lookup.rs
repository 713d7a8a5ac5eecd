//! Answers the plugin's question about a user who is not in the snapshot. The question is a
//! datagram with the uid. The answer holds the user's facts as JSON, or is empty.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::sync::Arc;

use sguard_state::paths::LOOKUP_SOCKET;
use sguard_sys::fs::{failed, if_present};
use tokio::sync::Semaphore;

use crate::directory::Directory;

/// This many look-ups can hang in the directory server before the next one has to wait.
static LOOKUPS: Semaphore = Semaphore::const_new(16);

/// Two handles of one socket, because tokio's cannot send to the plugin's abstract address.
pub struct Socket {
    questions: tokio::net::UnixDatagram,
    answers: Arc<UnixDatagram>,
}

pub fn listen(slurm_uid: u32) -> io::Result<Socket> {
    let listen = || {
        if_present(fs::remove_file(LOOKUP_SOCKET))?;
        let socket = UnixDatagram::bind(LOOKUP_SOCKET)?;
        fs::set_permissions(LOOKUP_SOCKET, Permissions::from_mode(0o600))?;
        chown(LOOKUP_SOCKET, Some(slurm_uid), None)?;
        socket.set_nonblocking(true)?;
        let questions = tokio::net::UnixDatagram::from_std(socket.try_clone()?)?;
        io::Result::Ok(Socket { questions, answers: Arc::new(socket) })
    };
    listen().map_err(failed("listen on", Path::new(LOOKUP_SOCKET)))
}

pub async fn answer_all(socket: Socket, directory: &'static Directory) {
    while let Ok(permit) = LOOKUPS.acquire().await {
        let mut uid = [0; 4];
        let Ok((_, plugin)) = socket.questions.recv_from(&mut uid).await else { continue };
        let answers = Arc::clone(&socket.answers);
        tokio::task::spawn_blocking(move || {
            let facts = directory.answer(u32::from_le_bytes(uid)).ok().flatten();
            let answer = facts.and_then(|facts| serde_json::to_vec(&facts).ok());
            // If the plugin has stopped waiting, it finds the user in the next snapshot.
            let _ = answers.send_to_addr(&answer.unwrap_or_default(), &plugin.into());
            drop(permit);
        });
    }
}
