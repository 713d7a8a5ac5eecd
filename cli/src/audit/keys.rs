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
    match out.json {
        true => out.document(&json!({ "file": file }))?,
        false => out.line(format_args!("sguard: records now go to {}", file.display()))?,
    }
    Ok(true)
}

pub fn show(is_rotated: bool, out: &mut Output) -> Result<bool> {
    require_root()?;
    if is_rotated {
        local::rotate(Rotate::FileAndKey, &settings())?;
    }
    let keys = local::with_own_chain(|chain| Ok(Vec::from_iter(chain.signer.all().cloned())))?;
    match out.json {
        true => out.document(&json!({ "keys": keys }))?,
        false => keys.iter().try_for_each(|key| out.line(key))?,
    }
    Ok(true)
}

pub fn enroll(from: Option<PathBuf>, keys: Option<PathBuf>, out: &mut Output) -> Result<bool> {
    let offered = local::read_keys(from.as_deref().unwrap_or(Path::new("/dev/stdin")))?;
    ensure!(
        offered.hosts().next().is_some(),
        "there is no key in the input; give it what `sguard audit key` prints"
    );
    let file = std::path::absolute(keys.unwrap_or_else(paths::enrolled_keys))?;
    let file = file.canonicalize().unwrap_or(file);
    let new = local::enroll(&offered, &file)?;
    match out.json {
        true => out.document(&json!({ "file": file, "enrolled": new }))?,
        false => {
            new.iter().try_for_each(|key| {
                out.line(format_args!("{}: enrolled from {} on", key.host, key.since))
            })?;
            out.line(format_args!(
                "sguard: {} in {}",
                counted(new.len(), "new key"),
                file.display()
            ))?;
        }
    }
    Ok(true)
}
