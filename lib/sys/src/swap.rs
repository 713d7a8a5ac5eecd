//! Whether memory can reach a disk in clear text.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::{fs, io};

use crate::disks::{in_sysfs, is_protected};
use crate::fs::read_system_file;

/// The device or file of each swap area.
pub fn areas() -> io::Result<Vec<String>> {
    let table = read_system_file("/proc/swaps")?;
    Ok(table
        .lines()
        .skip(1)
        .filter_map(|line| line.split_whitespace().next())
        .map(Into::into)
        .collect())
}

/// Fails if a swap area is neither in memory nor under dm-crypt, and names that area.
pub fn check() -> io::Result<()> {
    let is_safe = |area: &String| {
        fs::metadata(area).is_ok_and(|found| {
            let device =
                if found.file_type().is_block_device() { found.rdev() } else { found.dev() };
            is_protected(&in_sysfs(device))
        })
    };
    areas()?.into_iter().find(|area| !is_safe(area)).map_or(Ok(()), |area| {
        Err(io::Error::other(format!("it swaps to {area}, which is not encrypted")))
    })
}
