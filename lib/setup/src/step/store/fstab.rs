//! Edits /etc/fstab, so that the mounts at and inside a store are in their new place after a reboot.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use sguard_sys::fs::if_present;

use crate::local::{systemctl, write_file};

const FILE: &str = "/etc/fstab";

fn read() -> Result<String> {
    Ok(if_present(fs::read_to_string(FILE))?.unwrap_or_default())
}

/// Whether a line mounts something at or within one of `dirs`.
pub fn mounts_within(dirs: &[&Path]) -> Result<bool> {
    Ok(read()?.lines().any(|line| dirs.iter().any(|dir| split(line, dir).is_some())))
}

pub fn move_points(from: &Path, to: &Path) -> Result<()> {
    let old = read()?;
    let text = moved(&old, from, to);
    if text != old {
        write_file(Path::new(FILE), text.as_bytes(), 0o644)?;
        systemctl(&["daemon-reload"])?;
    }
    Ok(())
}

fn escaped(path: &Path) -> String {
    path.to_string_lossy().replace('\\', r"\134").replace(' ', r"\040")
}

/// If `line` mounts something at or within `dir`: the device, the mount point relative to `dir`,
/// and the rest of the line.
fn split<'l>(line: &'l str, dir: &Path) -> Option<(&'l str, &'l Path, &'l str)> {
    let (device, rest) = line.trim_start().split_once([' ', '\t'])?;
    let (point, rest) = rest.trim_start().split_once([' ', '\t'])?;
    let within = Path::new(point).strip_prefix(escaped(dir)).ok()?;
    (!device.starts_with('#')).then_some((device, within, rest))
}

fn moved(table: &str, from: &Path, to: &Path) -> String {
    let line = |line: &str| {
        let (device, within, rest) = split(line, from)?;
        let point = PathBuf::from_iter(Path::new(&escaped(to)).iter().chain(within));
        Some(format!("{device} {} {rest}", point.display()))
    };
    table.split_inclusive('\n').map(|old| line(old).unwrap_or_else(|| old.into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_mount_points_at_and_within_the_store_change() {
        let others =
            "# f:/a /data/a\\040b nfs\n#f:/a /data/a\\040b nfs\n/data/a\\040b /x none bind\n\n";
        let table = format!("{others} f:/a\t/data/a\\040b/  nfs rw 0 0\nf:/c /data/a\\040b/c nfs");
        assert_eq!(
            moved(&table, "/data/a b".as_ref(), "/vault/a b".as_ref()),
            format!("{others}f:/a /vault/a\\040b  nfs rw 0 0\nf:/c /vault/a\\040b/c nfs")
        );
    }
}
