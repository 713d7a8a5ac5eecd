//! The policy as a host reads it: `sguard.toml`, the last good copy for when an edit breaks that,
//! the controller's snapshot, and the programs that the policy names.

#![forbid(unsafe_code)]

pub mod live;
pub mod queued_job;
pub mod sessions;
pub mod site_command;
pub mod snapshot;

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sguard_policy::{MAX_POLICY_BYTES, Policy, PolicyError, PolicyText, Source};
use sguard_slurm_config::SlurmConf;
use sguard_state::files::Replace;
use sguard_state::format;
use sguard_state::paths::{self, LAST_GOOD_POLICY};
use sguard_sys::fs::{ensure_dir, open_input};
use sguard_types::text::quoted;

use crate::snapshot::read_snapshot;

const MOST_INCLUDED_FILES: usize = 5000;
/// How long a prolog waits for an edit to finish, before it uses the last good policy.
const PROLOG_TIMEOUT: Duration = Duration::from_secs(1);
const COMMAND_TIMEOUT: Duration = live::SHORTENED_SETTLES.saturating_add(PROLOG_TIMEOUT);

#[derive(Serialize, Deserialize)]
pub struct LastGood {
    policy: PolicyText,
}

/// Reads a policy with the files that it includes. The one beside slurm.conf must pass the checks
/// of [`live`]; any other file is a draft.
pub fn read(file: &Path) -> Result<PolicyText, PolicyError> {
    match std::path::absolute(file).ok() == std::path::absolute(paths::policy()).ok() {
        true => live::read(&paths::policy(), COMMAND_TIMEOUT, last_good),
        false => read_draft(file),
    }
}

/// Reads a policy without checking who can write it, or whether an edit is in progress.
pub fn read_draft(file: &Path) -> Result<PolicyText, PolicyError> {
    let mut room = MAX_POLICY_BYTES;
    let mut read = |file: &Path| read_within(file, open_input(file), &mut room);
    let mut text = PolicyText { main: read(file)?, included: None };
    if let Some(folder) = text.included_folder() {
        let files = included_files(&folder).map_err(|error| {
            PolicyError::of_whole_file(file, format!("include: {}: {error}", folder.display()))
        })?;
        text.included = Some(files.iter().map(|file| read(file)).collect::<Result<_, _>>()?);
    }
    Ok(text)
}

/// Reads one hand-written file, such as a policy's tests.
pub fn read_source(file: &Path) -> Result<Source, PolicyError> {
    read_within(file, open_input(file), &mut { MAX_POLICY_BYTES })
}

fn read_within(
    file: &Path,
    opened: io::Result<impl Read>,
    room: &mut u64,
) -> Result<Source, PolicyError> {
    let problem = |message| PolicyError::of_whole_file(file, message);
    let mut bytes = Vec::new();
    opened
        .and_then(|source| source.take(*room + 1).read_to_end(&mut bytes))
        .map_err(|error| problem(format!("cannot be read: {error}")))?;
    *room = (room.checked_sub(bytes.len() as u64))
        .ok_or_else(|| problem(format!("goes past the limit of {} MiB", MAX_POLICY_BYTES >> 20)))?;
    let text = String::from_utf8(bytes)
        .map_err(|error| problem(format!("is not UTF-8 ({error}); save it as UTF-8")))?;
    Ok(Source { file: file.into(), text })
}

/// Editors' hidden files and backups are left out.
pub fn included_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        if name.starts_with('.') || !name.ends_with(".toml") {
            continue;
        }
        if !entry.path().is_file() {
            return Err(io::Error::other(format!(
                "{} is not a regular file; remove it",
                quoted(&name)
            )));
        }
        files.push(entry.path());
        if files.len() > MOST_INCLUDED_FILES {
            return Err(io::Error::other(format!("it has more than {MOST_INCLUDED_FILES} files")));
        }
    }
    files.sort();
    Ok(files)
}

pub struct Loaded {
    pub text: PolicyText,
    pub policy: Policy,
}

impl Loaded {
    /// `file`, or the one beside slurm.conf.
    pub fn file(file: Option<PathBuf>) -> Result<Self, PolicyError> {
        Self::parse(read(&file.unwrap_or_else(paths::policy))?)
    }

    /// Like [`Self::file`], but the last good policy stands in for a broken one beside slurm.conf.
    pub fn live(file: Option<PathBuf>) -> Result<Self, PolicyError> {
        match file {
            Some(_) => Self::file(file),
            None => Self::file(None).or_else(|error| Self::parse(last_good().ok_or(error)?)),
        }
    }

    fn parse(text: PolicyText) -> Result<Self, PolicyError> {
        Ok(Self { policy: text.parse()?, text })
    }
}

pub fn load(file: &Path) -> Result<Policy, PolicyError> {
    read(file)?.parse()
}

/// The policy beside slurm.conf or, while that is broken or half written, this node's last good one.
pub fn load_on_node() -> Result<Policy, PolicyError> {
    load_or(last_good_on_node)
}

/// The policy beside slurm.conf or, while that is broken or half written, the one in the snapshot.
pub fn load_on_controller() -> Result<Policy, PolicyError> {
    load_or(last_good_on_controller)
}

fn load_or(last_good: fn() -> Option<PolicyText>) -> Result<Policy, PolicyError> {
    (live::read(&paths::policy(), PROLOG_TIMEOUT, last_good).and_then(|it| it.parse()))
        .or_else(|error| last_good().ok_or(error)?.parse())
}

/// The last good policy, on a controller or on a node.
pub fn last_good() -> Option<PolicyText> {
    last_good_on_controller().or_else(last_good_on_node)
}

fn last_good_on_controller() -> Option<PolicyText> {
    let conf = SlurmConf::here().ok()?;
    read_snapshot(&paths::snapshot(conf.state_save_location())).ok()?.policy
}

pub fn last_good_on_node() -> Option<PolicyText> {
    Some(format::LAST_GOOD_POLICY.read::<LastGood>(LAST_GOOD_POLICY).ok()??.policy)
}

pub fn keep_on_node(policy: &PolicyText) -> io::Result<()> {
    ensure_dir(Path::new(paths::STATE_DIR), 0o755)?;
    let content = LastGood { policy: policy.clone() };
    format::LAST_GOOD_POLICY.write(LAST_GOOD_POLICY, &content, Replace::DURABLE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_file_is_refused_at_the_limit() {
        let error = read(Path::new("/dev/zero")).unwrap_err().to_string();
        assert_eq!(error, "/dev/zero: goes past the limit of 4 MiB");
    }
}
