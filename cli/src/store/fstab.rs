//! Keeps a mount that has been moved in its new place after a reboot.

use std::fs;
use std::path::Path;

use anyhow::Result;
use sguard_host::files::if_present;

use crate::setup::step::{Content, Step, take_all};

const FILE: &str = "/etc/fstab";

pub fn move_point(from: &Path, to: &Path) -> Result<()> {
    let old = if_present(fs::read_to_string(FILE))?.unwrap_or_default();
    let text = moved(&old, from, to);
    if text != old {
        let content = Content { file: FILE.into(), text, mode: 0o644 };
        take_all(&[Step::Write(content), Step::systemctl(&["daemon-reload"])])?;
    }
    Ok(())
}

fn moved(table: &str, from: &Path, to: &Path) -> String {
    let escaped = |path: &Path| path.to_string_lossy().replace('\\', r"\134").replace(' ', r"\040");
    let line = |line: &str| {
        let (device, rest) = line.trim_start().split_once([' ', '\t'])?;
        let (point, rest) = rest.trim_start().split_once([' ', '\t'])?;
        let is_meant = !device.starts_with('#') && Path::new(point) == Path::new(&escaped(from));
        is_meant.then(|| format!("{device} {} {rest}", escaped(to)))
    };
    table.split_inclusive('\n').map(|old| line(old).unwrap_or_else(|| old.into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_mount_point_of_the_stores_own_line_changes() {
        let others =
            "# f:/a /data/a\\040b nfs\n#f:/a /data/a\\040b nfs\n/data/a\\040b /x none bind\n\n";
        let table = format!("{others} f:/a\t/data/a\\040b/  nfs rw 0 0");
        assert_eq!(
            moved(&table, "/data/a b".as_ref(), "/vault/a b".as_ref()),
            format!("{others}f:/a /vault/a\\040b  nfs rw 0 0")
        );
    }
}
