//! How each scratch method is probed, created and destroyed, with the volume that it mounts on the
//! scratch's holder. A method of `None` stands for plain scratch.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::statvfs;
use rustix::io::Errno;
use rustix::mount::mount;
use sguard_audit::event::{Destroyed, Overwritten};
use sguard_state::scratch::{Holder, ScratchDir};
use sguard_sys::fs::{failed, if_present};
use sguard_sys::mount::NO_SETUID_OR_DEVICES;
use sguard_sys::tool::Tool;
use sguard_sys::{disks, fscrypt, loop_device};
use sguard_types::ScratchMethod::{self, DmCrypt, Fscrypt, FscryptImage, Memory, Overwrite};
use sguard_types::Size;

use super::busy::Wait;
use super::image::{self, Claim, Image, MKFS};
use super::{boot_id, key, make_dir, with_suffix};
use crate::tree::{self, overwrite, unmount};

const CRYPTSETUP: Tool = Tool { name: "cryptsetup", package: "cryptsetup" };

/// The holder, if the method mounts a volume on it. The holder's name is unique on the machine.
pub fn volume(scratch: &ScratchDir) -> Option<&Holder> {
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
        FscryptImage => Some(&volume(scratch)?.path),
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
    match method {
        Some(Fscrypt) => fscrypt::probe(root),
        Some(FscryptImage) => has("/sys/fs/ext4/features/encryption", "fscrypt").and(images()),
        Some(DmCrypt) => {
            CRYPTSETUP.find().and(has("/dev/mapper/control", "device mapper")).and(images())
        }
        Some(Overwrite) | None if limit.is_some() => images(),
        Some(Memory | Overwrite) | None => Ok(()),
    }
}

/// Creates the directory for the job's files in the scratch's holder, which exists.
pub fn create(scratch: &mut ScratchDir, has_whole_node: bool) -> io::Result<()> {
    if let Some(volume) = volume(scratch) {
        let unlimited = if has_whole_node { Claim::All } else { Claim::Quarter };
        let claim = volume.max_bytes.map_or(unlimited, Claim::Limit);
        match volume.method {
            Some(Memory) => mount_memory(volume)?,
            Some(DmCrypt) => mount_dm_crypt(volume, claim)?,
            method => mount_image(volume, claim, method == Some(FscryptImage))?,
        }
    }
    let data = scratch.data();
    make_dir(&data)?;
    scratch.key = keyring(scratch).map(|keyring| key::add(keyring, &data)).transpose()?;
    Ok(())
}

/// Makes the job's files unreadable. The job's own mount of them is gone by now.
pub fn destroy(scratch: &ScratchDir, wait: Wait) -> io::Result<Destroyed> {
    let (volume, key) = (volume(scratch), scratch.key);
    let already_absent = !volume.map_or(Ok(true), is_open)?;
    let close = || wait.until(|| volume.map_or(Ok(true), try_to_close));
    let on_disk = volume.map_or(scratch.data(), image_of);
    let Some((method, holder)) = scratch.method().zip(scratch.holder.as_ref()) else {
        // A later run could get the same name, so this deletion cannot wait.
        return close().and_then(|()| tree::remove(&on_disk)).map(|()| Destroyed::Unlink);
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
            close().map(|()| Destroyed::FscryptKeyRemoval { key, already_absent })
        }
        DmCrypt => close().map(|()| Destroyed::DmCryptKeyRemoval { already_absent }),
        Memory => close().map(|()| Destroyed::MemoryFreed { already_absent }),
        Overwrite => {
            close().and_then(|()| overwrite(holder, &on_disk)).map(Destroyed::OverwriteBestEffort)
        }
    }
}

/// The unreadable image or directory that [`destroy`] leaves, to be deleted later.
pub fn leftover(scratch: &ScratchDir) -> Option<PathBuf> {
    let holder = scratch.holder.as_ref().filter(|holder| holder.method != Some(Memory))?;
    let path = volume(scratch).map_or(holder.path.clone(), image_of);
    // What was created is still there, even while its disk is not mounted.
    let is_on_disk = holder.is_made && holder.method.is_some();
    (is_on_disk || path.exists()).then_some(path)
}

/// After [`destroy`]: frees the disk, but keeps the paths that a second try expects to find.
pub fn free_space(scratch: &ScratchDir) -> io::Result<()> {
    match volume(scratch) {
        Some(_) => leftover(scratch).map_or(Ok(()), |image| File::create(image).map(drop)),
        None => tree::remove(&scratch.data()),
    }
}

fn mount_memory(Holder { path, max_bytes, .. }: &Holder) -> io::Result<()> {
    let size = max_bytes.map_or("50%".into(), |limit| limit.bytes().to_string());
    let with = |more: &str| {
        let options = CString::new(format!("mode=700,size={size}{more}")).or(Err(Errno::INVAL))?;
        mount("sguard", path, "tmpfs", NO_SETUID_OR_DEVICES, options.as_c_str())
    };
    match with(",noswap") {
        // Linux has the option since 6.4.
        Err(Errno::INVAL) if disks::swap_areas()?.is_empty() => {
            with("").map_err(failed("mount", path))
        }
        Err(Errno::INVAL) => {
            Err(io::Error::other("the node swaps, and its kernel has no noswap for tmpfs"))
        }
        mounted => mounted.map_err(failed("mount", path)),
    }
}

fn mount_image(volume: &Holder, claim: Claim, has_fscrypt: bool) -> io::Result<()> {
    let image = Image::create(image_of(volume), claim)?;
    // mkfs gets the file and not the loop device, for the reason that `mount_dm_crypt` gives.
    image::format(&image.path, has_fscrypt)?;
    let device = loop_device::attach(&image.path)?;
    image.mount(&device.path, &volume.path, has_fscrypt)
}

/// Only the kernel's mapping holds the key.
fn mount_dm_crypt(volume: &Holder, claim: Claim) -> io::Result<()> {
    let image = Image::create(image_of(volume), claim)?;
    let (device, name) = (loop_device::attach(&image.path)?, mapping_of(volume));
    let cipher = ["--type=plain", "--cipher=aes-xts-plain64", "--key-size=512"];
    let mut open = cryptsetup("open")?;
    open.args(cipher).args(["--sector-size=4096", "--key-file=/dev/urandom"]);
    // A child is given a loop device only together with an open descriptor of it. If this process
    // were killed, the device could else detach and be reused while the child works on it.
    CRYPTSETUP.finish(open.arg(device.path).arg(&name).stdin(device.open))?;
    let mapped = Path::new("/dev/mapper").join(name);
    image::format(&mapped, false)?;
    image.mount(&mapped, &volume.path, true)
}

/// False while a process keeps the volume in use. True means that the kernel confirms that the
/// volume and its key are gone: a loop device detaches only after its file system and its mapping.
fn try_to_close(volume: &Holder) -> io::Result<bool> {
    if volume.method == Some(Memory) && is_mounted(volume)? {
        // A tmpfs is emptied first, as nothing shows whether it lives on after its unmount.
        tree::remove(&volume.path.join(Holder::DATA))?;
        let left = statvfs(&volume.path)?;
        if left.f_blocks > left.f_bfree || left.f_files > left.f_ffree + 1 {
            return Ok(false);
        }
    }
    if !unmount::and_remove(&volume.path)? {
        return Ok(false);
    }
    release_device(volume)?;
    Ok(!is_open(volume)?)
}

/// Asks for the removal of the device under a volume that is unmounted. A dm-crypt mapping that is
/// in use goes only with its last user, so success proves nothing.
pub fn release_device(volume: &Holder) -> io::Result<()> {
    if volume.method == Some(DmCrypt) && block_device_has("dm/name", &mapping_of(volume))? {
        // It fails if the mapping has gone meanwhile.
        let _ = CRYPTSETUP.finish(cryptsetup("close")?.arg("--deferred").arg(mapping_of(volume)));
    }
    Ok(())
}

/// Whether the kernel still has the volume, mounted or not.
fn is_open(volume: &Holder) -> io::Result<bool> {
    if volume.method == Some(Memory) {
        return is_mounted(volume);
    }
    let image = image_of(volume);
    block_device_has("loop/backing_file", &image.file_name().unwrap_or_default().to_string_lossy())
}

fn is_mounted(volume: &Holder) -> io::Result<bool> {
    let device = |path: &Path| if_present(path.metadata().map(|found| found.dev()));
    Ok(device(&volume.path)? != device(&volume.path.join(".."))?)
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

fn image_of(volume: &Holder) -> PathBuf {
    with_suffix(&volume.path, ".image")
}

fn mapping_of(volume: &Holder) -> String {
    format!("sguard-{}", volume.path.file_name().unwrap_or_default().display())
}

fn cryptsetup(verb: &str) -> io::Result<Command> {
    let mut command = CRYPTSETUP.command()?;
    // udev would probe the device, and so keep it busy.
    command.env("DM_DISABLE_UDEV", "1").arg(verb);
    Ok(command)
}

fn block_device_has(attribute: &str, name: &str) -> io::Result<bool> {
    for device in fs::read_dir("/sys/block").map_err(failed("list", Path::new("/sys/block")))? {
        // Most devices lack the attribute, and any device can vanish meanwhile.
        let value = fs::read(device?.path().join(attribute)).unwrap_or_default();
        if String::from_utf8_lossy(&value).contains(name) {
            return Ok(true);
        }
    }
    Ok(false)
}
