//! Stores the start faults in /run, which works whatever has befallen the node's disks.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use sguard_state::files::{self, Replace};
use sguard_state::format;
use sguard_state::paths::{RUN_DIR, START_FAULTS};
use sguard_sys::fs::ensure_dir;

use crate::StartFaults;

/// A file that cannot be read counts as empty. The next probe or job finds its faults again.
pub fn read() -> StartFaults {
    format::START_FAULTS.read(START_FAULTS).ok().flatten().unwrap_or_default()
}

/// The daemon and several prologs can call this at once.
pub fn update(change: impl FnOnce(&mut StartFaults)) -> io::Result<StartFaults> {
    let file = Path::new(START_FAULTS);
    ensure_dir(Path::new(RUN_DIR), 0o755)?;
    let lock = files::open_or_create(&file.with_extension("lock"))?;
    lock.lock()?;
    let before = read();
    let mut faults = before.clone();
    change(&mut faults);
    if faults != before {
        // Any user's `sguard health check` and `sguard status` read it.
        let bytes = format::START_FAULTS.encode(&faults)?;
        Replace::default().write_with(file, &bytes, Permissions::from_mode(0o644))?;
    }
    Ok(faults)
}
