//! The fscrypt key of a scratch. `keyring` is always a directory on the same file system as the
//! scratch that is not itself encrypted.

use std::fs::File;
use std::io;
use std::path::Path;

use sguard_audit::event::Destroyed;
use sguard_state::scratch::ScratchDir;
use sguard_sys::fs::{failed, if_present};
use sguard_sys::fscrypt::{self, KeyId, KeyStatus};

use super::busy::Wait;
use crate::tree::unmount;

/// Encrypts the empty `dir` under a new random key.
pub fn add(keyring: &Path, dir: &Path) -> io::Result<KeyId> {
    let encrypt = || {
        let keyring = File::open(keyring)?;
        let key = fscrypt::add_random_key(&keyring)?;
        (File::open(dir).and_then(|dir| fscrypt::encrypt(&dir, key)))
            .inspect_err(|_| drop(fscrypt::remove_key(&keyring, key)))?;
        match fscrypt::key_status(&keyring, key)? {
            KeyStatus::Present => Ok(key),
            _ => Err(io::Error::other("the kernel did not keep the key")),
        }
    };
    encrypt().map_err(failed("encrypt", dir))
}

pub fn remove(scratch: &ScratchDir, keyring: &Path, wait: Wait) -> io::Result<Destroyed> {
    let data = scratch.data();
    // A wrong key would read as absent too, so the directory is asked which key it has. That also
    // finds the key of a prolog that was killed before it could record one.
    let found = match File::open(&data).and_then(|dir| fscrypt::key_of(&dir)) {
        Err(_) if scratch.key.is_none() => None,
        found => if_present(found).map_err(failed("find the key of", &data))?,
    };
    if scratch.key.zip(found).is_some_and(|(recorded, found)| recorded != found) {
        return Err(io::Error::other(format!("{} has another key", data.display())));
    }
    let Some(key) = scratch.key.or(found) else {
        return Ok(Destroyed::FscryptKeyRemoval { key: None, already_absent: true });
    };

    let keyring = File::open(keyring).map_err(failed("open", keyring))?;
    let status = || fscrypt::key_status(&keyring, key).map_err(failed("find the key of", &data));
    let already_absent = status()? == KeyStatus::Absent;
    // Only the key's status counts. The removal itself succeeds while open files keep the key
    // alive, and fails if any write to the disk has failed.
    wait.until(|| {
        let removed = fscrypt::remove_key(&keyring, key);
        if status()? == KeyStatus::Absent {
            return Ok(true);
        }
        removed.map_err(failed("remove the key of", &data))?;
        unmount::all_within(&data).map(|()| false)
    })?;
    Ok(Destroyed::FscryptKeyRemoval { key: Some(key), already_absent })
}
