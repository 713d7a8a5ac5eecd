//! Follows the policy for a daemon, and keeps the last good one when an edit breaks it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sguard_audit::event::PolicyModes;
use sguard_audit::{Event, Outcome, Record, Spool};
use sguard_policy::{Policy, PolicyError, PolicyText};
use sguard_policy_file::live::{self, Reading, Writers};
use sguard_types::Mode;

/// Keeps the audit record of a policy change within the size limit of a record.
const MOST_NAMED_CLASSES: usize = 100;

type Content = Result<PolicyText, PolicyError>;

/// Each change of the file goes to the log and the audit log.
pub struct PolicyWatcher {
    file: PathBuf,
    /// The content at the last poll, and when that content was first seen.
    last_read: Option<(Content, Instant)>,
    last_parsed: Option<Content>,
    good: Option<(PolicyText, Arc<Policy>)>,
    /// Whether the policy in force is the one in the file.
    pub(crate) is_valid: bool,
}

impl PolicyWatcher {
    pub fn new(file: PathBuf, last_good: Option<PolicyText>) -> Self {
        let good = last_good.and_then(|text| text.parse().ok().map(|it| (text, Arc::new(it))));
        Self { file, last_read: None, last_parsed: None, good, is_valid: false }
    }

    pub fn policy(&self) -> Option<&Arc<Policy>> {
        self.good.as_ref().map(|(_, policy)| policy)
    }

    /// Whether an edit has been seen but not loaded yet, so that the next poll should come soon.
    pub fn is_unsettled(&self) -> bool {
        self.last_read.as_ref().map(|(content, _)| content) != self.last_parsed.as_ref()
    }

    pub fn text(&self) -> Option<&PolicyText> {
        self.good.as_ref().map(|(text, _)| text)
    }

    /// Reads the file. Returns whether a new policy has come into force.
    pub fn poll(&mut self) -> bool {
        let before = self.policy().map(|policy| policy.digest.clone());
        let Some(verdict) = self.load_if_changed() else { return false };
        self.is_valid = verdict.is_ok();
        let message = match (&verdict, self.policy()) {
            (Ok(mode), _) => format!("policy loaded, in {mode} mode"),
            (Err(error), Some(_)) => format!("policy rejected, the last good one stays: {error}"),
            (Err(error), None) => format!("no valid policy, so jobs are refused: {error}"),
        };
        match self.is_valid {
            true => tracing::info!("{message}"),
            false => tracing::error!("{message}"),
        }
        let modes = self.policy().map(|policy| {
            let observed = policy.classes.iter().filter(|(_, it)| it.mode == Mode::Observe);
            PolicyModes {
                previous: before.filter(|digest| *digest != policy.digest),
                mode: policy.mode,
                health_mode: policy.health.mode,
                observed_count: observed.clone().count(),
                observed: observed.map(|(name, _)| name.clone()).take(MOST_NAMED_CLASSES).collect(),
            }
        });
        let recorded = Record::new(Event::Policy(modes), Outcome::of(self.is_valid), message)
            .and_then(|mut record| {
                record.policy = self.policy().map(|policy| policy.digest.clone());
                Spool::of_root().append(&record)
            });
        recorded
            .unwrap_or_else(|error| tracing::error!("cannot record the policy change: {error}"));
        verdict.is_ok()
    }

    /// Returns the new policy's mode. `None` if the file is unchanged, or is still being edited.
    fn load_if_changed(&mut self) -> Option<Result<&'static str, PolicyError>> {
        let is_first = self.last_read.is_none();
        let read = self.read();
        let wait = read.as_ref().map_or(Duration::ZERO, |(_, wait)| *wait);
        let content = read.map(|(text, _)| text);
        let (since, is_steady) = match self.last_read.take() {
            Some((last, since)) if last == content => (since, true),
            _ => (Instant::now(), is_first),
        };
        self.last_read = Some((content.clone(), since));
        if is_first && !wait.is_zero() && wait <= live::SETTLES {
            // A daemon that starts just after an edit should not start without a policy.
            std::thread::sleep(wait);
            return self.load_if_changed();
        }
        if !is_steady || !wait.is_zero() || self.last_parsed.as_ref() == Some(&content) {
            return None;
        }
        self.last_parsed = Some(content.clone());
        Some(content.and_then(|text| {
            let policy = text.parse()?;
            Ok(self.good.insert((text, Arc::new(policy))).1.mode.into())
        }))
    }

    /// Returns the content, and how much longer it must stay unchanged before it is loaded.
    fn read(&self) -> Result<(PolicyText, Duration), PolicyError> {
        let mut reading = Reading::of(&self.file, Writers::Ignore)?;
        if Some(&reading.text) != self.text() {
            reading = Reading::of(&self.file, Writers::AskKernel)?;
        }
        let same = self.last_read.as_ref().filter(|(last, _)| last.as_ref() == Ok(&reading.text));
        let wait = reading.wait(self.text(), same.map(|(_, since)| since.elapsed()));
        live::note_unfinished(wait.is_err().then_some(&reading.text));
        Ok((reading.text, wait?))
    }
}
