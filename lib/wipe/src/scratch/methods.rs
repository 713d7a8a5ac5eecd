//! What each scratch method does to probe, create and destroy a scratch. The kinds of volume that
//! they use are in `volume.rs`. A method of `None` stands for plain scratch.

use std::io;
use std::path::{Path, PathBuf};

use sguard_audit::event::{Destroyed, Overwritten};
use sguard_state::scratch::{Holder, ScratchDir};
use sguard_sys::fscrypt;
use sguard_types::ScratchMethod::{self, DmCrypt, Fscrypt, FscryptImage, Memory, Overwrite};
use sguard_types::Size;

use super::busy::Wait;
use super::volume::{Kind, Volume};
use super::{boot_id, key, make_dir};
use crate::tree::{overwrite, remove, unmount};

/// `None` for a method that uses the node's own file system.
fn volume_kind(method: Option<ScratchMethod>, limit: Option<Size>) -> Option<Kind> {
    match method {
        Some(Fscrypt) => None,
        Some(FscryptImage) => Some(Kind::FscryptImage),
        Some(DmCrypt) => Some(Kind::CryptImage),
        Some(Memory) => Some(Kind::Memory),
        Some(Overwrite) | None => limit.map(|_| Kind::Image),
    }
}

pub fn volume(scratch: &ScratchDir) -> Option<Volume> {
    let point = scratch.holder.as_ref()?.path.clone();
    Some(Volume { kind: volume_kind(scratch.method(), scratch.limit())?, point })
}

/// Where the scratch's fscrypt key is added and removed, if it has one.
pub fn keyring(scratch: &ScratchDir) -> Option<PathBuf> {
    match scratch.method()? {
        Fscrypt => Some(scratch.root().into()),
        FscryptImage => volume(scratch).map(|volume| volume.point),
        DmCrypt | Memory | Overwrite => None,
    }
}

/// Fails if the node plainly cannot use the method in `root`. It creates nothing.
pub fn probe(method: Option<ScratchMethod>, limit: Option<Size>, root: &Path) -> io::Result<()> {
    match volume_kind(method, limit) {
        Some(kind) => kind.probe(),
        None if method == Some(Fscrypt) => fscrypt::probe(root),
        None => Ok(()),
    }
}

/// Creates the directory for the job's files in the scratch's holder, which exists.
pub fn create(scratch: &mut ScratchDir, has_whole_node: bool) -> io::Result<()> {
    volume(scratch).map_or(Ok(()), |volume| volume.create(scratch.limit(), has_whole_node))?;
    make_dir(&scratch.data())?;
    scratch.key =
        keyring(scratch).map(|keyring| key::add(&keyring, &scratch.data())).transpose()?;
    Ok(())
}

/// Makes the job's files unreadable. The job's own mount of them is gone by now.
pub fn destroy(scratch: &ScratchDir, wait: Wait) -> io::Result<Destroyed> {
    let (volume, key) = (volume(scratch), scratch.key);
    let already_absent = !volume.as_ref().map_or(Ok(true), Volume::is_open)?;
    let close = || wait.until(|| volume.as_ref().map_or(Ok(true), Volume::close));
    let on_disk = volume.as_ref().map_or(scratch.data(), Volume::image);
    let Some((method, holder)) = scratch.method().zip(scratch.holder.as_ref()) else {
        return close().and_then(|()| remove::tree(&on_disk)).map(|()| Destroyed::Unlink);
    };
    match method {
        // No key outlasts a boot, and the disk may not be mounted yet.
        Fscrypt if holder.boot != boot_id()? => {
            Ok(Destroyed::FscryptKeyRemoval { key, already_absent: true })
        }
        Fscrypt => key::remove(scratch, scratch.root(), wait),
        FscryptImage => {
            // A failure does no harm: closing the file system destroys its keys too.
            if volume.as_ref().map_or(Ok(false), Volume::is_mounted)? {
                let _ = key::remove(scratch, &holder.path, wait);
            }
            close().map(|()| Destroyed::FscryptKeyRemoval { key, already_absent })
        }
        DmCrypt => close().map(|()| Destroyed::DmCryptKeyRemoval { already_absent }),
        Memory => close().map(|()| Destroyed::MemoryFreed { already_absent }),
        Overwrite => {
            close().and_then(|()| overwrite(holder, &on_disk)).map(Destroyed::OverwriteBestEffort)
        }
    }
}

/// Whether [`destroy`] leaves unreadable data on the disk, to be deleted later.
pub fn leaves_data_on_disk(method: Option<ScratchMethod>) -> bool {
    method.is_some_and(|method| method != Memory)
}

fn overwrite(holder: &Holder, on_disk: &Path) -> io::Result<Overwritten> {
    if on_disk.try_exists()? {
        unmount::all_within(on_disk).and_then(|()| overwrite::tree(on_disk))
    } else if holder.is_made && !holder.path.exists() {
        Err(io::Error::other(format!("{} is missing; mount its disk", on_disk.display())))
    } else {
        Ok(Overwritten::default())
    }
}
