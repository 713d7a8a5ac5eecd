//! Whether what is written to a local disk lies there in clear text.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{major, minor};

use crate::mount_table::{Mount, Mounts};

/// These cannot be encrypted, as the firmware and the boot loader have to read them.
const FOR_BOOT: [&str; 2] = ["/boot", "/efi"];

/// Fails if a writable file system on a local disk is not under dm-crypt, and names that file
/// system.
pub fn check() -> io::Result<()> {
    let mounts = Mounts::read()?;
    let is_exposed = |(point, mount): &(&PathBuf, &Mount)| {
        mount.is_writable
            && !FOR_BOOT.iter().any(|dir| point.starts_with(dir))
            && is_in_clear(mount)
    };
    mounts.under(Path::new("/")).find(is_exposed).map_or(Ok(()), |(point, mount)| {
        let (point, source) = (point.display(), mount.source.display());
        Err(io::Error::other(format!("{point} is on {source}, which is not under dm-crypt")))
    })
}

fn is_in_clear(mount: &Mount) -> bool {
    let by_number = Path::new("/sys/dev/block").join(&mount.device);
    let device = match by_number.exists() {
        true => by_number,
        // sysfs does not show which disks a ZFS pool uses.
        false if mount.kind == "zfs" => return true,
        // Btrfs reports device numbers that belong to no block device.
        false if mount.source.starts_with("/dev") => match fs::metadata(&mount.source) {
            Ok(found) if found.file_type().is_block_device() => in_sysfs(found.rdev()),
            Ok(_) => return false,
            Err(_) => return true,
        },
        false => return false,
    };
    // A loop device's file lies on another file system, which is checked in its turn.
    !device.join("loop").exists() && !is_protected(&device)
}

pub fn in_sysfs(device: u64) -> PathBuf {
    format!("/sys/dev/block/{}:{}", major(device), minor(device)).into()
}

/// `device` is a block device's directory in sysfs.
pub fn is_protected(device: &Path) -> bool {
    if device.join("partition").exists() {
        return is_protected(&device.join(".."));
    }
    let attribute = |name| fs::read_to_string(device.join(name)).unwrap_or_default();
    let is_zram =
        device.join("comp_algorithm").exists() && !attribute("backing_dev").starts_with('/');
    let is_crypt =
        ["CRYPT-LUKS", "CRYPT-PLAIN"].iter().any(|it| attribute("dm/uuid").starts_with(it));
    let lower = Vec::from_iter(fs::read_dir(device.join("slaves")).into_iter().flatten().flatten());
    is_zram || is_crypt || (!lower.is_empty() && lower.iter().all(|it| is_protected(&it.path())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_is_protected_only_if_all_that_lies_under_it_is() {
        let device = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| {
            let file = device.path().join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
            is_protected(device.path())
        };
        assert!(!write("dm/uuid", "LVM-abc"));
        assert!(write("slaves/dm-0/dm/uuid", "CRYPT-LUKS2-abc"));
        assert!(write("slaves/zram0/comp_algorithm", "lz4"));
        assert!(!write("slaves/zram0/backing_dev", "/dev/sda3"));
    }
}
