//! Whether the audit log's disks have room. While one is full, jobs that need a record are refused.

use std::path::Path;

use sguard_state::paths::{CENTRAL_DIR, LOCAL_DIR, SPOOL_DIR};

/// Room for the receipts of the jobs that are running already.
const RESERVE_BYTES: u64 = 64 << 20;

/// The first of the log's directories whose disk is down to its reserve.
pub fn full_dir(with_central: bool) -> Option<&'static str> {
    let mut dirs = [SPOOL_DIR, LOCAL_DIR].into_iter().chain(with_central.then_some(CENTRAL_DIR));
    dirs.find(|dir| is_disk_full(dir.as_ref(), |size| RESERVE_BYTES.min(size / 20)))
}

/// Whether the disk of `dir` has no free inode, or fewer free bytes than `reserve` gives for its size.
pub fn is_disk_full(dir: &Path, reserve: impl FnOnce(u64) -> u64) -> bool {
    rustix::fs::statvfs(dir).is_ok_and(|disk| {
        let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
        bytes(disk.f_bavail) < reserve(bytes(disk.f_blocks))
            || disk.f_files > 0 && disk.f_favail == 0
    })
}
