//! The audit log on this host: its chain, its disks, and the keys that it is checked with.

use std::fs;
use std::io::{self, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};
use sguard_policy::AuditSettings;
use sguard_state::files;
use sguard_state::paths::{self, ANCHORS_FILE, LOCAL_DIR};
use sguard_sys::fs::{failed, if_present};

use crate::{Anchor, Chain, Keys, Upkeep};

/// A hundred keys for each of 5,000 hosts.
const MOST_KEY_BYTES: u64 = 64 << 20;

pub fn own_chain() -> io::Result<Chain> {
    Ok(Chain::new(Path::new(LOCAL_DIR), &sguard_sys::host_name()?))
}

pub fn upkeep(settings: &AuditSettings) -> Upkeep {
    Upkeep { heartbeat: settings.heartbeat(), retention: settings.retention() }
}

pub fn read_keys(file: &Path) -> io::Result<Keys> {
    let read = || {
        // Any other is a copy that the caller has chosen.
        let opened =
            if file == paths::enrolled_keys() { files::open(file) } else { fs::File::open(file) };
        let text = io::read_to_string(opened?.take(MOST_KEY_BYTES + 1))?;
        if text.len() as u64 > MOST_KEY_BYTES {
            return Err(io::Error::other(format!(
                "it goes past the limit of {} MiB",
                MOST_KEY_BYTES >> 20
            )));
        }
        Keys::parse(&text).map_err(io::Error::other)
    };
    read().map_err(failed("read", file))
}

/// No file means that nothing is enrolled.
pub fn enrolled_keys() -> io::Result<Keys> {
    let file = paths::enrolled_keys();
    if file.exists() { read_keys(&file) } else { Ok(Keys::default()) }
}

/// `sguard audit verify --json` prints a superset of this.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Anchors {
    #[serde(default)]
    pub version: u32,
    pub hosts: Vec<Anchor>,
}

impl Anchors {
    pub const VERSION: u32 = 1;

    pub fn read(file: &Path) -> io::Result<Option<Self>> {
        let bytes =
            if file == Path::new(ANCHORS_FILE) { files::read(file) } else { fs::read(file) };
        let read = || Ok(serde_json::from_slice(&bytes?)?);
        if_present(read()).map_err(failed("read", file))
    }
}
