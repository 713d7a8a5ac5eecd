//! `sguard health release`: an admin asks the daemon to close the GPUs for a time, so that they can
//! be reset. A file holds the uptime at which the release ends.

use std::io;
use std::path::Path;
use std::time::Duration;

use sguard_sys::uptime;

use crate::files::{self, Replace};
use crate::paths::GPUS_RELEASED;

/// A `time` of zero ends the release.
pub fn set(time: Duration) -> io::Result<()> {
    let until = uptime().saturating_add(time.as_millis().try_into().unwrap_or(u64::MAX));
    Replace::default().write(Path::new(GPUS_RELEASED), until.to_string().as_bytes())
}

pub fn is_active() -> bool {
    files::read_to_string(GPUS_RELEASED)
        .is_ok_and(|until| until.parse().is_ok_and(|it: u64| uptime() < it))
}
