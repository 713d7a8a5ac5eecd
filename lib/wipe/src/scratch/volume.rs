//! A file system for one job, mounted on its scratch's holder: in an image file, with or without
//! dm-crypt, or in memory. `methods.rs` says which method has which.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::statvfs;
use sguard_state::scratch::Holder;
use sguard_sys::fs::{failed, if_present};
use sguard_sys::mount::{NO_SETUID_OR_DEVICES, new_file_system};
use sguard_sys::tool::Tool;
use sguard_sys::{disks, loop_device};

use super::image::{self, Claim, Image};
use super::with_suffix;
use crate::tree::{self, unmount};

pub const CRYPTSETUP: Tool = Tool { name: "cryptsetup", package: "cryptsetup" };

pub fn mount_memory(Holder { path, max_bytes, .. }: &Holder) -> io::Result<()> {
    let size = max_bytes.map_or("50%".into(), |limit| limit.bytes().to_string());
    let options = format!("mode=700,size={size}");
    let mount = |options: &str| new_file_system(path, "tmpfs", NO_SETUID_OR_DEVICES, options);
    let swaps = "the node swaps, and its kernel has no noswap for tmpfs";
    match mount(&format!("{options},noswap")) {
        // Linux has the option since 6.4.
        Err(error) if error.kind() == ErrorKind::InvalidInput => match disks::swap_areas()?[..] {
            [] => mount(&options),
            _ => Err(io::Error::new(ErrorKind::Unsupported, swaps)),
        },
        mounted => mounted,
    }
}

pub fn mount_image(volume: &Holder, claim: Claim, has_fscrypt: bool) -> io::Result<()> {
    let image = Image::create(image_of(volume), claim)?;
    // mkfs gets the file and not the loop device, for the reason that `mount_dm_crypt` gives.
    image::format(&image.path, has_fscrypt)?;
    let device = loop_device::attach(&image.path)?;
    image.mount(&device.path, &volume.path, has_fscrypt)
}

/// Only the kernel's mapping holds the key.
pub fn mount_dm_crypt(volume: &Holder, claim: Claim) -> io::Result<()> {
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

/// False while a process keeps the volume in use.
pub fn close_memory(volume: &Holder) -> io::Result<bool> {
    if is_mounted(volume)? {
        // A tmpfs is emptied first, as nothing shows whether it lives on after its unmount.
        tree::remove(&volume.path.join(Holder::DATA))?;
        let left = statvfs(&volume.path)?;
        if left.f_blocks > left.f_bfree || left.f_files > left.f_ffree + 1 {
            return Ok(false);
        }
    }
    Ok(unmount::and_remove(&volume.path)? && !is_mounted(volume)?)
}

/// False while a process keeps the volume in use. True means that the kernel confirms that the
/// volume and its key are gone: a loop device detaches only after its file system and its mapping.
pub fn close_image(volume: &Holder) -> io::Result<bool> {
    if !unmount::and_remove(&volume.path)? {
        return Ok(false);
    }
    release_device(volume)?;
    Ok(!is_attached(volume)?)
}

/// Asks for the removal of the device under a volume that is unmounted. A dm-crypt mapping that is
/// in use goes only with its last user, so success proves nothing.
pub fn release_device(volume: &Holder) -> io::Result<()> {
    if block_device_has("dm/name", &mapping_of(volume))? {
        // It fails if the mapping has gone meanwhile.
        let _ = CRYPTSETUP.finish(cryptsetup("close")?.arg("--deferred").arg(mapping_of(volume)));
    }
    Ok(())
}

/// Whether the kernel still has the volume's image, mounted or not.
pub fn is_attached(volume: &Holder) -> io::Result<bool> {
    let image = image_of(volume);
    block_device_has("loop/backing_file", &image.file_name().unwrap_or_default().to_string_lossy())
}

pub fn is_mounted(volume: &Holder) -> io::Result<bool> {
    let device = |path: &Path| if_present(path.metadata().map(|found| found.dev()));
    Ok(device(&volume.path)? != device(&volume.path.join(".."))?)
}

pub fn image_of(volume: &Holder) -> PathBuf {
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
