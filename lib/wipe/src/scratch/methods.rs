//! What each scratch method does to probe, create and destroy a scratch. A method of `None` stands
//! for plain scratch. Each `match` names every method, so that the compiler finds a new one's gaps.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use sguard_audit::event::{Destroyed, Overwritten};
use sguard_state::scratch::{Holder, ScratchDir};
use sguard_sys::{boot_id, fscrypt};
use sguard_types::ScratchMethod::{self, DmCrypt, Fscrypt, FscryptImage, Memory, Overwrite};
use sguard_types::Size;

use super::busy::Wait;
use super::image::{Claim, MKFS};
use super::volume::{self, CRYPTSETUP, close_memory, image_of, is_attached, is_mounted};
use super::{key, make_dir};
use crate::tree::{self, overwrite, unmount};

type Probe = fn(&Holder) -> io::Result<bool>;

/// The holder, if the method mounts a volume on it. The holder's name is unique on the machine.
pub fn volume_of(scratch: &ScratchDir) -> Option<&Holder> {
    scratch.holder.as_ref().filter(|holder| match holder.method {
        Some(Fscrypt) => false,
        Some(FscryptImage | DmCrypt | Memory) => true,
        Some(Overwrite) | None => holder.max_bytes.is_some(),
    })
}

/// Where the scratch's fscrypt key is added and removed, if it has one.
pub fn keyring(scratch: &ScratchDir) -> Option<&Path> {
    match scratch.method()? {
        Fscrypt => Some(scratch.root()),
        FscryptImage => Some(&volume_of(scratch)?.path),
        DmCrypt | Memory | Overwrite => None,
    }
}

/// Fails if the node plainly cannot use the method in `root`. It creates nothing.
pub fn probe(method: Option<ScratchMethod>, limit: Option<Size>, root: &Path) -> io::Result<()> {
    let has = |path: &str, what: &str| match Path::new(path).exists() {
        true => Ok(()),
        false => Err(io::Error::other(format!("the kernel offers no {what}"))),
    };
    let images = || MKFS.find().and(has("/dev/loop-control", "loop devices"));
    let mappings = || CRYPTSETUP.find().and(has("/dev/mapper/control", "device mapper"));
    match method {
        Some(Fscrypt) => fscrypt::probe(root),
        Some(FscryptImage) => has("/sys/fs/ext4/features/encryption", "fscrypt").and(images()),
        Some(DmCrypt) => mappings().and(images()),
        Some(Overwrite) | None if limit.is_some() => images(),
        Some(Memory | Overwrite) | None => Ok(()),
    }
}

/// Creates the directory for the job's files in the scratch's holder, which exists.
pub fn create(scratch: &mut ScratchDir, unlimited: Claim) -> io::Result<()> {
    if let Some(holder) = volume_of(scratch) {
        let claim = holder.max_bytes.map_or(unlimited, Claim::Limit);
        match holder.method {
            Some(Memory) => volume::mount_memory(holder)?,
            Some(DmCrypt) => volume::mount_dm_crypt(holder, claim)?,
            Some(FscryptImage) => volume::mount_image(holder, claim, true)?,
            Some(Fscrypt | Overwrite) | None => volume::mount_image(holder, claim, false)?,
        }
    }
    let data = scratch.data();
    make_dir(&data)?;
    scratch.key = keyring(scratch).map(|keyring| key::add(keyring, &data)).transpose()?;
    Ok(())
}

/// Makes the job's files unreadable. The job's own mount of them is gone by now.
pub fn destroy(scratch: &ScratchDir, wait: Wait) -> io::Result<Destroyed> {
    let (volume, key) = (volume_of(scratch), scratch.key);
    // Closes the volume, if there is one, and gives whether it was already absent.
    let close = |is_open: Probe, try_to_close: Probe| {
        let already_absent = !volume.map_or(Ok(true), is_open)?;
        wait.until(|| volume.map_or(Ok(true), try_to_close)).map(|()| already_absent)
    };
    let close_image = || close(is_attached, volume::close_image);
    let on_disk = volume.map_or(scratch.data(), image_of);
    let Some((method, holder)) = scratch.method().zip(scratch.holder.as_ref()) else {
        // A later run could get the same name, so this deletion cannot wait.
        return close_image().and_then(|_| tree::remove(&on_disk)).map(|()| Destroyed::Unlink);
    };
    match method {
        // No key outlasts a boot, and the disk may not be mounted yet.
        Fscrypt if holder.boot != boot_id()? => {
            Ok(Destroyed::FscryptKeyRemoval { key, already_absent: true })
        }
        Fscrypt => key::remove(scratch, scratch.root(), wait),
        FscryptImage => {
            // A failure does no harm: closing the file system destroys its keys too.
            if is_mounted(holder)? {
                let _ = key::remove(scratch, &holder.path, wait);
            }
            close_image().map(|already_absent| Destroyed::FscryptKeyRemoval { key, already_absent })
        }
        DmCrypt => Ok(Destroyed::DmCryptKeyRemoval { already_absent: close_image()? }),
        Memory => Ok(Destroyed::MemoryFreed { already_absent: close(is_mounted, close_memory)? }),
        Overwrite => {
            close_image()?;
            overwrite(holder, &on_disk).map(Destroyed::OverwriteBestEffort)
        }
    }
}

/// For a volume that is given up on and unmounted: has its device go with its last user.
pub fn release(volume: &Holder) -> io::Result<()> {
    match volume.method {
        Some(DmCrypt) => volume::release_device(volume),
        Some(Fscrypt | FscryptImage | Memory | Overwrite) | None => Ok(()),
    }
}

/// The unreadable image or directory that [`destroy`] leaves, to be deleted later.
pub fn leftover(scratch: &ScratchDir) -> Option<PathBuf> {
    let holder = scratch.holder.as_ref().filter(|holder| match holder.method {
        Some(Fscrypt | FscryptImage | DmCrypt | Overwrite) | None => true,
        Some(Memory) => false,
    })?;
    let path = volume_of(scratch).map_or(holder.path.clone(), image_of);
    // What was created is still there, even while its disk is not mounted.
    let is_on_disk = holder.is_made && holder.method.is_some();
    (is_on_disk || path.exists()).then_some(path)
}

/// After [`destroy`]: frees the disk, but keeps the paths that a second try expects to find.
pub fn free_space(scratch: &ScratchDir) -> io::Result<()> {
    match volume_of(scratch) {
        Some(_) => leftover(scratch).map_or(Ok(()), |image| File::create(image).map(drop)),
        None => tree::remove(&scratch.data()),
    }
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
