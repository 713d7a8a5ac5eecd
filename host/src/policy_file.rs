//! Reads `sguard.toml`, and keeps the last good one when an edit breaks it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;
use sguard_audit::{Action, Outcome, Record, Spool};
use sguard_policy::text::quoted;
use sguard_policy::{MAX_POLICY_BYTES, Mode, Policy, PolicyError, PolicyText, Source};
use sguard_slurm::SlurmConf;

use crate::files::{Replace, ensure_dir};

/// A node's copy, kept by `sguard-healthd`.
const LAST_GOOD: &str = "/var/lib/sguard/last-good.json";
/// So that a record stays within its size.
const MOST_NAMED_CLASSES: usize = 100;
const MOST_INCLUDED_FILES: usize = 5000;

#[derive(Serialize, Deserialize)]
pub struct LastGood {
    version: u32,
    policy: PolicyText,
}

/// The file, and those that it includes.
pub fn read(file: &Path) -> Result<PolicyText, PolicyError> {
    let mut room = MAX_POLICY_BYTES;
    let mut text = PolicyText { main: read_within(file, &mut room)?, included: None };
    if let Some(folder) = text.included_folder() {
        let files = included_files(&folder).map_err(|error| {
            PolicyError::of_whole_file(file, format!("include: {}: {error}", folder.display()))
        })?;
        text.included =
            Some(files.iter().map(|file| read_within(file, &mut room)).collect::<Result<_, _>>()?);
    }
    Ok(text)
}

/// One file that people write.
pub fn read_source(file: &Path) -> Result<Source, PolicyError> {
    read_within(file, &mut { MAX_POLICY_BYTES })
}

fn read_within(file: &Path, room: &mut u64) -> Result<Source, PolicyError> {
    let problem = |message| PolicyError::of_whole_file(file, message);
    let mut bytes = Vec::new();
    File::open(file)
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
            return Err(io::Error::other(format!("{} is not a file", quoted(&name))));
        }
        files.push(entry.path());
        if files.len() > MOST_INCLUDED_FILES {
            return Err(io::Error::other(format!("it has more than {MOST_INCLUDED_FILES} files")));
        }
    }
    files.sort();
    Ok(files)
}

pub fn load(file: &Path) -> Result<Policy, PolicyError> {
    read(file)?.parse()
}

/// The policy beside slurm.conf or, while that is broken, this node's last good one.
pub fn load_on_node() -> Result<Policy, PolicyError> {
    load(&SlurmConf::policy_file()).or_else(|error| last_good_on_node().ok_or(error)?.parse())
}

pub fn last_good_on_node() -> Option<PolicyText> {
    let kept: LastGood = serde_json::from_slice(&fs::read(LAST_GOOD).ok()?).ok()?;
    (kept.version == 1).then_some(kept.policy)
}

pub fn keep_on_node(policy: &PolicyText) -> io::Result<()> {
    let (file, kept) = (Path::new(LAST_GOOD), LastGood { version: 1, policy: policy.clone() });
    file.parent().map_or(Ok(()), |dir| ensure_dir(dir, 0o755))?;
    Replace { durable: true, owner: None }.write(file, &serde_json::to_vec(&kept)?)
}

type Content = Result<PolicyText, PolicyError>;

/// Follows the policy file for a daemon. Each change goes to the log and the audit trail.
pub struct Watcher {
    file: PathBuf,
    last_read: Option<Content>,
    last_judged: Option<Content>,
    good: Option<(PolicyText, Arc<Policy>)>,
    is_valid: bool,
}

impl Watcher {
    pub fn new(file: PathBuf, last_good: Option<PolicyText>) -> Self {
        let good = last_good.and_then(|text| text.parse().ok().map(|it| (text, Arc::new(it))));
        Self { file, last_read: None, last_judged: None, good, is_valid: false }
    }

    pub fn policy(&self) -> Option<&Policy> {
        self.good.as_ref().map(|(_, policy)| &**policy)
    }

    pub fn shared(&self) -> Option<Arc<Policy>> {
        self.good.as_ref().map(|(_, policy)| Arc::clone(policy))
    }

    /// Whether the policy in force is the file's.
    pub fn is_valid(&self) -> bool {
        self.is_valid
    }

    /// Whether an edit waits for the next poll.
    pub fn is_unsettled(&self) -> bool {
        self.last_read != self.last_judged
    }

    pub fn text(&self) -> Option<&PolicyText> {
        self.good.as_ref().map(|(text, _)| text)
    }

    /// Whether a policy was newly accepted.
    pub fn poll(&mut self) -> bool {
        let before = self.policy().map(|policy| policy.digest.clone());
        let Some(verdict) = self.judge() else {
            return false;
        };
        self.is_valid = verdict.is_ok();
        let (outcome, message) = match (&verdict, self.policy()) {
            (Ok(mode), _) => (Outcome::Success, format!("policy loaded, in {mode} mode")),
            (Err(error), Some(_)) => {
                (Outcome::Failure, format!("policy rejected, the last good one stays: {error}"))
            }
            (Err(error), None) => {
                (Outcome::Failure, format!("no valid policy, so jobs are refused: {error}"))
            }
        };
        match outcome {
            Outcome::Success => tracing::info!("{message}"),
            Outcome::Failure => tracing::error!("{message}"),
        }
        let recorded = Record::new(Action::Policy, outcome, message).and_then(|mut record| {
            record.policy = self.policy().map(|policy| policy.digest.clone());
            record.details = self.policy().map(|policy| {
                let observed = policy.classes.iter().filter(|(_, it)| it.mode == Mode::Observe);
                json!({
                    "previous": before.filter(|digest| *digest != policy.digest),
                    "mode": policy.mode,
                    "health_mode": policy.health.mode,
                    "observed_count": observed.clone().count(),
                    "observed": Vec::from_iter(observed.map(|(name, _)| name).take(MOST_NAMED_CLASSES)),
                })
            });
            Spool::of_root().append(&record)
        });
        recorded
            .unwrap_or_else(|error| tracing::error!("cannot record the policy change: {error}"));
        verdict.is_ok()
    }

    /// A file that is still being written can be valid and weaker than meant, so an edit counts
    /// only once it reads the same twice running.
    fn judge(&mut self) -> Option<Result<&'static str, PolicyError>> {
        let content = read(&self.file);
        let is_steady = self.last_read.replace(content.clone()).is_none_or(|last| last == content);
        if !is_steady || self.last_judged.as_ref() == Some(&content) {
            return None;
        }
        self.last_judged = Some(content.clone());
        Some(content.and_then(|text| {
            let policy = text.parse()?;
            Ok(self.good.insert((text, Arc::new(policy))).1.mode.name())
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = "version = 1\n[class.a]\npartitions = [\"p\"]\n";

    #[test]
    fn an_edit_counts_once_it_is_steady_and_a_broken_one_changes_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("sguard.toml");
        fs::write(&file, GOOD).unwrap();
        let mut watcher = Watcher::new(file.clone(), None);
        assert_eq!(watcher.judge(), Some(Ok("enforce")));
        assert_eq!(watcher.judge(), None);

        fs::write(&file, format!("mode = \"observe\"\n{GOOD}")).unwrap();
        assert_eq!(watcher.judge(), None);
        assert_eq!(watcher.judge(), Some(Ok("observe")));

        fs::write(&file, "version =").unwrap();
        assert_eq!(watcher.judge(), None);
        assert!(matches!(watcher.judge(), Some(Err(_))));
        assert_eq!(watcher.policy().unwrap().mode.name(), "observe");
    }

    #[test]
    fn an_endless_file_is_refused_at_the_limit() {
        let error = read(Path::new("/dev/zero")).unwrap_err().to_string();
        assert_eq!(error, "/dev/zero: goes past the limit of 4 MiB");
    }
}
