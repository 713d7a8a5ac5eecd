//! Whether files or swapped memory lie on a local disk in clear text.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{major, minor};

use crate::fs::{entries, read_system_file};
use crate::mount_table::{Mount, Mounts};

/// These cannot be encrypted, as the firmware and the boot loader have to read them.
const FOR_BOOT: [&str; 2] = ["/boot", "/efi"];

/// Fails if a writable file system on a local disk is not under dm-crypt, and names it.
pub fn check() -> io::Result<()> {
    for (point, mount) in Mounts::read()?.under(Path::new("/")) {
        let is_for_boot = FOR_BOOT.iter().any(|dir| point.starts_with(dir));
        if mount.is_writable && !is_for_boot && is_in_clear(mount) {
            let place = format!("{} is on {}", point.display(), mount.source.display());
            return Err(io::Error::other(format!("{place}, which is not under dm-crypt")));
        }
    }
    Ok(())
}

pub fn swap_areas() -> io::Result<Vec<String>> {
    let table = read_system_file("/proc/swaps")?;
    let areas = table.lines().skip(1).filter_map(|line| line.split_whitespace().next());
    Ok(areas.map(String::from).collect())
}

/// Fails if a swap area is neither in memory nor under dm-crypt, and names that area.
pub fn check_swap() -> io::Result<()> {
    let is_safe = |area: fs::Metadata| {
        let device = if area.file_type().is_block_device() { area.rdev() } else { area.dev() };
        is_protected(&in_sysfs(device))
    };
    let exposed = swap_areas()?.into_iter().find(|area| !fs::metadata(area).is_ok_and(is_safe));
    let Some(area) = exposed else { return Ok(()) };
    Err(io::Error::other(format!("it swaps to {area}, which is not encrypted")))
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

fn in_sysfs(device: u64) -> PathBuf {
    format!("/sys/dev/block/{}:{}", major(device), minor(device)).into()
}

/// `device` is a block device's directory in sysfs.
fn is_protected(device: &Path) -> bool {
    if device.join("partition").exists() {
        return is_protected(&device.join(".."));
    }
    let attribute = |name| fs::read_to_string(device.join(name)).unwrap_or_default();
    let is_zram =
        device.join("comp_algorithm").exists() && !attribute("backing_dev").starts_with('/');
    let is_crypt =
        ["CRYPT-LUKS", "CRYPT-PLAIN"].iter().any(|it| attribute("dm/uuid").starts_with(it));
    let lower = Vec::from_iter(entries(device.join("slaves")));
    is_zram || is_crypt || (!lower.is_empty() && lower.iter().all(|it| is_protected(it)))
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
