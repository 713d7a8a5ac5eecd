//! Whether memory can reach a disk in clear text.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::{fs, io};

use nix::sys::stat::{major, minor};

use crate::files::{failed, if_present};

pub(crate) fn areas() -> io::Result<Vec<String>> {
    let file = Path::new("/proc/swaps");
    let listed = if_present(fs::read_to_string(file)).map_err(failed("read", file))?;
    let listed = listed.unwrap_or_default();
    Ok(listed
        .lines()
        .skip(1)
        .filter_map(|line| line.split_whitespace().next())
        .map(Into::into)
        .collect())
}

/// Fails, naming it, if a swap area is neither in memory nor under dm-crypt.
pub fn check() -> io::Result<()> {
    let is_safe = |area: &String| {
        fs::metadata(area).is_ok_and(|found| {
            let device =
                if found.file_type().is_block_device() { found.rdev() } else { found.dev() };
            is_protected(Path::new(&format!("/sys/dev/block/{}:{}", major(device), minor(device))))
        })
    };
    areas()?.into_iter().find(|area| !is_safe(area)).map_or(Ok(()), |area| {
        Err(io::Error::other(format!("it swaps to {area}, which is not encrypted")))
    })
}

/// `device` is a block device's directory in sysfs.
fn is_protected(device: &Path) -> bool {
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
