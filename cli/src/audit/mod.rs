//! `sguard audit`.

pub mod gather;
pub mod keys;
mod progress;
pub mod refusals;
pub mod show;
pub mod verify;

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use sguard_audit_chain::{Damage, hosts};
use sguard_state::paths::{CENTRAL_DIR, LOCAL_DIR};

/// An empty directory must not verify: it is what a wiped log looks like.
pub fn require_log(dir: &Path) -> Result<()> {
    match hosts(dir) {
        Ok(hosts) if !hosts.is_empty() => Ok(()),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            bail!("{error}; run this as root")
        }
        Err(error) if error.kind() == ErrorKind::NotADirectory => {
            bail!("{error}; name the directory that holds it")
        }
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        _ => bail!(
            "no audit records in {}; the controller has every host's in {CENTRAL_DIR}, \
             and each host has its own in {LOCAL_DIR}",
            dir.display()
        ),
    }
}

fn require_undamaged(Damage { lines, first }: &Damage) -> Result<()> {
    let places =
        Vec::from_iter(first.iter().map(|(file, line)| format!("{}:{line}", file.display())));
    ensure!(
        *lines == 0,
        "{lines} damaged line(s) were left out ({}); see `sguard audit verify`",
        places.join(", ")
    );
    Ok(())
}
