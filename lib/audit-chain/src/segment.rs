//! One of the files that a host's chain is kept in. Each copy of a chain has the same files.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sguard_audit::event::Checkpoint;
use sguard_audit::{Event, Record};
use sguard_sys::fs::at_path;

const FORMAT: &str = "%Y%m%d%H%M%S";

/// A file's number: the digits of the time in UTC at which it was begun. The default sorts before
/// every file of a chain. Its name is `audit.jsonl`, where a controller keeps lines that name no file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Segment(pub u64);

impl Segment {
    pub fn at(time: Timestamp) -> Self {
        Self(time.strftime(FORMAT).to_string().parse().unwrap_or(0))
    }

    /// The next file sorts after this one, even if the clock has been set back.
    pub(crate) fn next(self, now: Timestamp) -> Self {
        Self::at(now).max(Self(self.0 + 1))
    }

    pub(crate) fn of(file: &Path) -> Option<Self> {
        let digits = file.file_stem()?.to_str()?.strip_prefix("audit_")?;
        digits.parse().ok().filter(|&it| it > 0).map(Self)
    }

    /// Opens the file for reading and appending, and creates it if need be.
    pub(crate) fn open(self, host_dir: &Path) -> io::Result<File> {
        let path = host_dir.join(self.to_string());
        let opened = File::options().read(true).append(true).create(true).mode(0o600).open(&path);
        opened.map_err(at_path(&path))
    }

    /// Oldest first.
    pub(crate) fn all(host_dir: &Path) -> io::Result<Vec<Self>> {
        Ok(files(host_dir)?.iter().filter_map(|file| Self::of(file)).collect())
    }

    /// The first of `all` that can hold a record from `time` or later.
    pub(crate) fn oldest_since(all: &[Self], time: Timestamp) -> Self {
        all.iter().copied().rfind(|&segment| segment < Self::at(time)).unwrap_or_default()
    }

    /// The oldest goes first, so that a crash leaves no gap.
    pub(crate) fn delete_before(self, host_dir: &Path) -> io::Result<Vec<Self>> {
        let old = Vec::from_iter(Self::all(host_dir)?.into_iter().filter(|&it| it < self));
        for file in old.iter().map(|segment| host_dir.join(segment.to_string())) {
            fs::remove_file(&file).map_err(at_path(&file))?;
        }
        Ok(old)
    }
}

impl fmt::Display for Segment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            0 => f.write_str("audit.jsonl"),
            digits => write!(f, "audit_{digits}.jsonl"),
        }
    }
}

/// The details of a file's first record.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Opening {
    pub previous_file: Option<Segment>,
    /// No record in that file has a later time. Release 0.1.0 does not say.
    pub previous_latest: Option<Timestamp>,
    /// Earlier files are past their retention, and may be gone.
    pub kept_from: Segment,
}

impl Opening {
    pub fn of(line: &[u8]) -> Option<Self> {
        let record: Record = serde_json::from_slice(line).ok()?;
        let Event::Checkpoint(Some(details)) = record.event() else { return None };
        let Checkpoint::FileBegins { previous_file, previous_latest, kept_from } = details else {
            return None;
        };
        Some(Self {
            previous_file: previous_file.map(Segment),
            previous_latest,
            kept_from: Segment(kept_from),
        })
    }
}

pub(crate) fn sorted_listing(dir: &Path, keep: fn(&Path) -> bool) -> io::Result<Vec<PathBuf>> {
    let listing = fs::read_dir(dir).and_then(|it| it.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = listing.map_err(at_path(dir))?;
    paths.retain(|path| keep(path));
    paths.sort();
    Ok(paths)
}

/// One host's files, in the order of their names.
pub(crate) fn files(host_dir: &Path) -> io::Result<Vec<PathBuf>> {
    sorted_listing(host_dir, |file| file.extension() == Some("jsonl".as_ref()) && file.is_file())
}
