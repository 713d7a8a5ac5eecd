//! Records as a reader gets them, with their place in a chain.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use sguard_audit::Record;

use crate::Keys;
use crate::link::Link;
use crate::reader::{Piece, files, for_each_piece, hosts};

#[derive(Clone, Debug)]
pub struct Entry {
    pub host: String,
    pub sequence: u64,
    pub record: Record,
    /// The line as it is stored.
    pub line: String,
}

impl Entry {
    fn of(link: &Link, record: Record, line: &[u8]) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { host: text(link.host), sequence: link.head.sequence, record, line: text(line) }
    }

    /// `None` unless the line is intact and signed with its host's enrolled key.
    pub fn signed(line: &str, keys: &Keys) -> Option<Self> {
        let link = Link::check(line.as_bytes())?;
        let entry = Self::of(&link, serde_json::from_str(line).ok()?, line.as_bytes());
        link.seal?.is_by(keys.for_file(&entry.host, link.file)?).then_some(entry)
    }
}

/// Lines that were passed over, as they do not match their hash or are no record.
#[derive(Clone, Debug, Default)]
pub struct Damage {
    pub lines: u64,
    /// The files and numbers of the first ten.
    pub first: Vec<(PathBuf, u64)>,
}

/// The records in `dir` that `wanted` picks by their host and content, oldest first and each once.
pub fn entries(
    dir: &Path,
    mut wanted: impl FnMut(&[u8], &Record) -> bool,
) -> io::Result<(Vec<Entry>, Damage)> {
    let (mut found, mut damage) = (Vec::new(), Damage::default());
    for host_dir in hosts(dir)? {
        for_each_piece(&host_dir, |file, number, piece| {
            let read = match piece {
                Piece::Record(link, line) => {
                    serde_json::from_slice(line).ok().map(|record| (link, record, line))
                }
                Piece::Torn => return,
                Piece::Damaged => None,
            };
            match read {
                Some((link, record, line)) if wanted(link.host, &record) => {
                    found.push(Entry::of(link, record, line));
                }
                Some(_) => {}
                None => {
                    damage.lines += 1;
                    damage.first.extend((damage.lines <= 10).then(|| (file.into(), number)));
                }
            }
        })?;
    }
    found.sort_by(|a, b| {
        (a.record.time, &a.host, a.sequence, &a.line).cmp(&(
            b.record.time,
            &b.host,
            b.sequence,
            &b.line,
        ))
    });
    found.dedup_by(|a, b| a.line == b.line);
    Ok((found, damage))
}

/// The latest of one host's that `wanted` picks. It reads little more than it has to.
pub fn last_record(host_dir: &Path, wanted: impl Fn(&Record) -> bool) -> io::Result<Option<Entry>> {
    for path in files(host_dir)?.iter().rev() {
        let (mut file, mut reach) = (File::open(path)?, 64 << 10);
        let length = file.metadata()?.len();
        loop {
            let mut tail = Vec::new();
            file.seek(SeekFrom::Start(length.saturating_sub(reach)))?;
            file.read_to_end(&mut tail)?;
            let entries = tail.split(|&byte| byte == b'\n').filter_map(|line| {
                let record = serde_json::from_slice(line).ok().filter(&wanted)?;
                Some(Entry::of(&Link::check(line)?, record, line))
            });
            match entries.max_by_key(|entry| entry.sequence) {
                None if reach < length.min(128 << 20) => reach *= 4,
                None => break,
                found => return Ok(found),
            }
        }
    }
    Ok(None)
}
