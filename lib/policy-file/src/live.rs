//! Reads the policy that is to be enforced. It counts only if nobody but root and SlurmUser could
//! have written it, and only once it is complete: half of a policy can be valid, and weaker.

use std::collections::BTreeMap;
use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use sguard_policy::{MAX_POLICY_BYTES, PolicyError, PolicyText};
use sguard_state::files::{self, CONFIG_OWNERS, Replace};
use sguard_state::paths::UNFINISHED_POLICY;
use sguard_sys::lease;
use sguard_sys::trusted::Untrusted;

use super::{included_files, read_within};

/// How long an edited file has to stay unchanged before it counts.
pub const SETTLES: Duration = Duration::from_millis(400);
/// The wait for a file that has lost its end, or has a new last line without a line break. Only
/// time tells a stalled copy from an edit that deleted the last table.
pub const SHORTENED_SETTLES: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Writers {
    Ignore,
    AskKernel,
}

pub struct Reading {
    pub text: PolicyText,
    /// The time since the last change to any of the policy's files.
    age: Duration,
    /// One of the policy's files that a process has open for writing.
    open: Option<PathBuf>,
    /// Whether the kernel could tell, for each file, if it is open for writing.
    knows_writers: bool,
}

impl Reading {
    pub fn of(file: &Path, writers: Writers) -> Result<Self, PolicyError> {
        let (mut room, mut ages, mut open) = (MAX_POLICY_BYTES, Vec::new(), None);
        let mut knows_writers = true;
        let mut read = |file: &Path, opened: io::Result<File>| {
            let opened = opened.map_err(|error| unreadable(file, "cannot be read", &error))?;
            let source = read_within(file, Ok(&opened), &mut room)?;
            // In this order, a writer that has finished since the read shows as a recent change.
            match (writers == Writers::AskKernel).then(|| lease::is_open_for_writing(&opened)) {
                Some(Some(true)) => open = Some(file.to_owned()),
                Some(Some(false)) => {}
                _ => knows_writers = false,
            }
            ages.push(opened.metadata().map_or(Duration::ZERO, |it| age_of(&it)));
            Ok(source)
        };
        let mut text = PolicyText { main: read(file, CONFIG_OWNERS.open(file))?, included: None };
        if let Some(folder) = text.included_folder() {
            let what = format!("include: {}", folder.display());
            let failed = |error| unreadable(file, &what, &error);
            let dir = CONFIG_OWNERS.dir(&folder).map_err(failed)?;
            let files = included_files(&folder).map_err(failed)?;
            let sources =
                files.iter().map(|it| read(it, dir.open(it.file_name().unwrap_or_default())));
            text.included = Some(sources.collect::<Result<_, _>>()?);
            ages.push(age_of(dir.metadata()));
        }
        Ok(Self { text, age: ages.into_iter().min().unwrap_or_default(), open, knows_writers })
    }

    /// How much longer the text has to stay unchanged. `seen_for` is measured by this host's clock,
    /// as a file server's clock may be ahead.
    pub fn wait(
        &self,
        last_good: Option<&PolicyText>,
        seen_for: Option<Duration>,
    ) -> Result<Duration, PolicyError> {
        if Some(&self.text) == last_good {
            return Ok(Duration::ZERO);
        }
        if let Some(file) = &self.open {
            let problem =
                "is open for writing, so it may be half written; it counts once it is closed";
            return Err(PolicyError::of_whole_file(file, problem.into()));
        }
        let mut needed = SETTLES;
        let earlier = last_good.iter().flat_map(|it| it.sources()).map(|it| (&it.file, &*it.text));
        let earlier = BTreeMap::from_iter(earlier);
        for new in self.text.sources().filter(|_| last_good.is_some()) {
            let old = earlier.get(&new.file).copied().unwrap_or_default();
            if is_cut(&new.text, old) {
                let problem = "is cut off within a line; if it is whole, end it with a line break";
                return Err(PolicyError::of_whole_file(&new.file, problem.into()));
            }
            let has_new_end = open_line(&new.text).is_some_and(|it| Some(it) != open_line(old));
            if stops_early(&new.text, old) || has_new_end {
                needed = SHORTENED_SETTLES;
            }
        }
        Ok(needed.saturating_sub(self.age.max(seen_for.unwrap_or_default())))
    }
}

/// Waits up to `timeout` for an edit to finish. `last_good` is called only after a recent edit, or
/// for a file that does not end in a line break.
pub fn read(
    file: &Path,
    timeout: Duration,
    last_good: impl FnOnce() -> Option<PolicyText>,
) -> Result<PolicyText, PolicyError> {
    let (started, last_good) = (Instant::now(), std::cell::LazyCell::new(last_good));
    let mut seen: Option<(PolicyText, Instant)> = None;
    let problem = "may be half written; it counts once it is closed, and ends with a whole line";
    let unfinished = || PolicyError::of_whole_file(file, problem.into());
    loop {
        let reading = Reading::of(file, Writers::AskKernel)?;
        let same = seen.take().filter(|(text, _)| *text == reading.text).map(|(_, since)| since);
        let is_noted = is_noted(&reading.text);
        if is_noted && !reading.knows_writers {
            return Err(unfinished());
        }
        let is_settled = reading.age >= SHORTENED_SETTLES && reading.open.is_none() && !is_noted;
        let ends_lines = reading.text.sources().all(|it| open_line(&it.text).is_none());
        let wait = match is_settled && ends_lines {
            true => Duration::ZERO,
            false => reading.wait(last_good.as_ref(), same.map(|since| since.elapsed()))?,
        };
        if wait.is_zero() {
            return Ok(reading.text);
        }
        if started.elapsed() + wait > timeout {
            return Err(unfinished());
        }
        seen = Some((reading.text, same.unwrap_or_else(Instant::now)));
        std::thread::sleep(wait);
    }
}

/// The last line, if no line break ends it.
fn open_line(text: &str) -> Option<&str> {
    text.rsplit('\n').next().filter(|line| !line.trim().is_empty())
}

/// Whether `new` has lost the last line of `old`, and stops within a line. Some editors and
/// templates never write a last line break. If `old` had none either, `new` counts as cut only if
/// it ends in the beginning of one of the old lines.
fn is_cut(new: &str, old: &str) -> bool {
    let Some(end) = open_line(new) else { return false };
    let is_part = || old.lines().any(|line| line != end && line.starts_with(end));
    has_lost_last_line(new, old) && (open_line(old).is_none() || is_part())
}

/// Whether `new` ends where `old` went on. Any other edit, such as one that takes a member out of
/// a class, must not wait.
fn stops_early(new: &str, old: &str) -> bool {
    let is_old = |end| old.lines().any(|line| line == end);
    new.len() < old.len() && has_lost_last_line(new, old) && last_line(new).is_none_or(is_old)
}

fn has_lost_last_line(new: &str, old: &str) -> bool {
    let last = last_line(old);
    let count = |text: &str| text.lines().filter(|&line| Some(line) == last).count();
    count(new) < count(old)
}

fn last_line(text: &str) -> Option<&str> {
    text.lines().rfind(|line| !line.trim().is_empty())
}

/// Tells the prologs that this text is half written. The daemon itself does not depend on the note,
/// so a failure is ignored.
pub fn note_unfinished(text: Option<&PolicyText>) {
    let (file, mode) = (Path::new(UNFINISHED_POLICY), Permissions::from_mode(0o644));
    let write = |digest: String| Replace::default().write_with(file, digest.as_bytes(), mode);
    let _ = match text {
        Some(text) if !is_noted(text) => write(text.digest()),
        None if file.exists() => files::remove(file),
        _ => Ok(()),
    };
}

fn is_noted(text: &PolicyText) -> bool {
    files::read(UNFINISHED_POLICY).is_ok_and(|noted| noted == text.digest().as_bytes())
}

/// Uses ctime, which no copy can set back.
fn age_of(metadata: &Metadata) -> Duration {
    let changed = Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
    (SystemTime::UNIX_EPOCH + changed).elapsed().unwrap_or_default()
}

fn unreadable(file: &Path, what: &str, error: &io::Error) -> PolicyError {
    let message = match Untrusted::is_cause_of(error) {
        true => format!("does not count, and may have been tampered with: {error}"),
        false => format!("{what}: {error}"),
    };
    PolicyError::of_whole_file(file, message)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;

    use super::*;

    const WHOLE: &str = "version = 1\n[class.a]\nmax_gpus = 16\n[class.b]\n";

    #[test]
    fn a_text_that_is_open_cut_or_fresh_does_not_count_yet() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("sguard.toml");
        let good = PolicyText::new(&file, WHOLE);
        let wait = |seen_for| {
            let reading = Reading::of(&file, Writers::AskKernel).unwrap();
            Reading { age: Duration::ZERO, ..reading }.wait(Some(&good), Some(seen_for))
        };
        let mut writer = File::create(&file).unwrap();
        writer.write_all(format!("{WHOLE}[class.c]\n").as_bytes()).unwrap();
        assert!(wait(Duration::MAX).unwrap_err().to_string().contains("open for writing"));
        drop(writer);
        assert_eq!([wait(Duration::ZERO), wait(SETTLES)], [Ok(SETTLES), Ok(Duration::ZERO)]);

        fs::write(&file, "version = 1\n[class.a]\nmax_gpus = 1").unwrap();
        assert!(wait(Duration::MAX).unwrap_err().to_string().contains("cut off within a line"));
        fs::write(&file, "version = 1\n[class.a]\nmax_gpus = 16\n").unwrap();
        assert_eq!(wait(Duration::ZERO), Ok(SHORTENED_SETTLES));
        fs::write(&file, WHOLE).unwrap();
        assert_eq!(wait(Duration::ZERO), Ok(Duration::ZERO));
    }

    #[test]
    fn an_edited_text_is_judged_by_its_length_and_its_end() {
        let wait = |old: Option<&str>, new: &str, age| {
            let text = |text: &str| PolicyText::new("sguard.toml", text);
            let reading = Reading { text: text(new), age, open: None, knows_writers: true };
            reading.wait(old.map(text).as_ref(), None).ok()
        };
        let (short, long, unended) = (Some(SETTLES), Some(SHORTENED_SETTLES), WHOLE.trim_end());
        let edited = format!("# A comment that makes it longer than it was.\n{WHOLE}");
        let cut = edited.strip_suffix("6\n[class.b]\n").unwrap();
        for (old, new, expected) in [
            (Some(WHOLE), cut, None),
            (Some(unended), cut, None),
            (Some(WHOLE), "version = 1\n[class.c]", None),
            (Some(WHOLE), "# Edited.\nversion = 1\n", long),
            (Some(WHOLE), "", long),
            (Some(WHOLE), "version = 1\n[class.b]\n", short),
            (Some(WHOLE), "version = 1\n[class.c]\n", short),
            (Some(unended), "version = 1\n[class.c]", long),
            (Some(WHOLE), &format!("{edited}max_gpus = 1"), long),
            (Some(WHOLE), &edited, short),
            (Some(unended), edited.trim_end(), short),
            (None, unended, short),
        ] {
            assert_eq!(wait(old, new, Duration::ZERO), expected, "{new:?} after {old:?}");
            assert_eq!(wait(old, new, Duration::MAX).is_some(), expected.is_some(), "{new:?}");
        }
    }

    #[test]
    fn a_cut_text_does_not_count_once_it_is_old() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("sguard.toml");
        fs::write(&file, "version = 1\n[class.c]\nmax_gpus = 1").unwrap();
        std::thread::sleep(SHORTENED_SETTLES);
        let after = |old| read(&file, Duration::ZERO, || Some(PolicyText::new(&file, old)));
        assert!(after(WHOLE).unwrap_err().to_string().contains("cut off within a line"));
        assert!(read(&file, Duration::ZERO, || None).is_ok());
    }
}
