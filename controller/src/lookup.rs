//! Answers the plugin's question about a user whom the snapshot does not hold.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::sync::Arc;
use std::{io, thread};

use sguard_state::paths::LOOKUP_SOCKET;
use sguard_sys::fs::{failed, if_present};

use crate::directory::Directory;

/// So many slow look-ups can be under way before the next user's has to wait.
const THREADS: usize = 16;

pub fn serve(directory: Arc<Directory>, slurm_uid: u32) -> io::Result<()> {
    let socket =
        Arc::new(listen(slurm_uid).map_err(failed("listen on", Path::new(LOOKUP_SOCKET)))?);
    for _ in 0..THREADS {
        let (socket, directory) = (Arc::clone(&socket), Arc::clone(&directory));
        let answer_forever = move || {
            loop {
                // The plugin may have stopped waiting. It then finds the user in the next snapshot.
                let _ = answer(&socket, &directory);
            }
        };
        thread::Builder::new().name("lookup".into()).spawn(answer_forever)?;
    }
    Ok(())
}

fn listen(slurm_uid: u32) -> io::Result<UnixDatagram> {
    if_present(fs::remove_file(LOOKUP_SOCKET))?;
    let socket = UnixDatagram::bind(LOOKUP_SOCKET)?;
    fs::set_permissions(LOOKUP_SOCKET, Permissions::from_mode(0o600))?;
    chown(LOOKUP_SOCKET, Some(slurm_uid), None)?;
    Ok(socket)
}

fn answer(socket: &UnixDatagram, directory: &Directory) -> io::Result<()> {
    let mut uid = [0; 4];
    let (_, plugin) = socket.recv_from(&mut uid)?;
    let facts = directory.answer(u32::from_le_bytes(uid)).ok().flatten();
    let answer = facts.map(|facts| serde_json::to_vec(&facts)).transpose()?;
    socket.send_to_addr(&answer.unwrap_or_default(), &plugin).map(drop)
}
