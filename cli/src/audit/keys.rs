//! `sguard audit key`, `enroll` and `rotate`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::json;
use sguard_access::caller::require_root;
use sguard_audit_chain::local::{own_chain, read_keys, upkeep};
use sguard_audit_chain::{Keys, OpenChain, Rotate};
use sguard_policy_file::Loaded;
use sguard_state::paths::{self, LOCAL_DIR, SPOOL_DIR};

use crate::{Output, trail};

pub fn load(file: Option<&Path>) -> Result<Keys> {
    let default = paths::enrolled_keys();
    ensure!(
        file.is_some() || default.exists(),
        "no keys are enrolled in {}; name a copy of that file with --keys, or see `sguard audit enroll --help`",
        default.display()
    );
    Ok(read_keys(file.unwrap_or(&default))?)
}

/// Has `act` work on this host's chain, which is locked meanwhile.
pub fn with_own_chain<T>(act: impl FnOnce(&mut OpenChain) -> Result<T>) -> Result<T> {
    require_root()?;
    ensure!(
        Path::new(LOCAL_DIR).exists(),
        "this host has no audit chain; run this where sguard-controld or sguard-healthd runs"
    );
    act(&mut own_chain()?.open(Timestamp::now())?)
}

fn rotate(how: Rotate) -> Result<PathBuf> {
    let settings = Loaded::live(None).map(|it| it.policy.audit).unwrap_or_default();
    let file = with_own_chain(|chain| {
        chain.finish_batch(Path::new(SPOOL_DIR))?;
        chain.keep_up(upkeep(&settings), how)?;
        Ok(chain.file())
    })?;
    // It also wakes the daemon, which forwards the new file.
    trail::note("audit rotate", format!("began {}", file.display()), json!({}))?;
    Ok(file)
}

pub fn rotate_file(out: &mut Output) -> Result<bool> {
    let file = rotate(Rotate::File)?;
    match out.json {
        true => out.document(&json!({ "file": file }))?,
        false => out.line(format_args!("sguard: records now go to {}", file.display()))?,
    }
    Ok(true)
}

pub fn show(is_rotated: bool, out: &mut Output) -> Result<bool> {
    if is_rotated {
        rotate(Rotate::FileAndKey)?;
    }
    let keys = with_own_chain(|chain| Ok(Vec::from_iter(chain.signer.all().cloned())))?;
    match out.json {
        true => out.document(&json!({ "keys": keys }))?,
        false => keys.iter().try_for_each(|key| out.line(key))?,
    }
    Ok(true)
}

pub fn enroll(from: Option<PathBuf>, keys: Option<PathBuf>, out: &mut Output) -> Result<bool> {
    let offered = read_keys(from.as_deref().unwrap_or(Path::new("/dev/stdin")))?;
    ensure!(
        offered.hosts().next().is_some(),
        "there is no key in the input; give it what `sguard audit key` prints"
    );
    let file = std::path::absolute(keys.unwrap_or_else(paths::enrolled_keys))?;
    let file = file.canonicalize().unwrap_or(file);
    let new = sguard_audit_chain::local::enroll(&offered, &file)?;
    match out.json {
        true => out.document(&json!({ "file": file, "enrolled": new }))?,
        false => {
            new.iter().try_for_each(|key| {
                out.line(format_args!("{}: enrolled from {} on", key.host, key.since))
            })?;
            out.line(format_args!("sguard: {} new key(s) in {}", new.len(), file.display()))?;
        }
    }
    Ok(true)
}
