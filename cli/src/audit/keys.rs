//! `sguard audit key`, `enroll` and `rotate`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::json;
use sguard_access::caller::require_root;
use sguard_audit_chain::{Rotate, local};
use sguard_state::paths;
use sguard_types::text::counted;

use super::settings;
use crate::Output;

pub fn rotate_file(out: &mut Output) -> Result<bool> {
    require_root()?;
    let file = local::rotate(Rotate::File, &settings())?;
    let line = format!("sguard: records now go to {}", file.display());
    out.print(&json!({ "file": file.to_string_lossy() }), [line])?;
    Ok(true)
}

pub fn show(is_rotated: bool, out: &mut Output) -> Result<bool> {
    require_root()?;
    if is_rotated {
        local::rotate(Rotate::FileAndKey, &settings())?;
    }
    let keys = local::with_own_chain(|chain| Ok(Vec::from_iter(chain.signer.all().cloned())))?;
    out.print(&json!({ "keys": keys }), &keys)?;
    Ok(true)
}

pub fn enroll(from: Option<PathBuf>, keys: Option<PathBuf>, out: &mut Output) -> Result<bool> {
    let offered = local::read_keys(from.as_deref().unwrap_or(Path::new("/dev/stdin")))?;
    let has_key = offered.hosts().next().is_some();
    ensure!(has_key, "there is no key in the input; give it what `sguard audit key` prints");
    let file = std::path::absolute(keys.unwrap_or_else(paths::enrolled_keys))?;
    let file = file.canonicalize().unwrap_or(file);
    let new = local::enroll(&offered, &file)?;
    let lines = new.iter().map(|key| format!("{}: enrolled from {} on", key.host, key.since));
    let summary = format!("sguard: {} in {}", counted(new.len(), "new key"), file.display());
    out.print(&json!({ "file": file.to_string_lossy(), "enrolled": new }), lines.chain([summary]))?;
    Ok(true)
}
