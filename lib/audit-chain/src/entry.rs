//! Records as a reader gets them, with their place in a chain.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use sguard_audit::Record;
use sguard_types::text::counted;

use crate::Keys;
use crate::link::Link;
use crate::reader::{Piece, for_each_piece, hosts};
use crate::segment::files;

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

    fn order(&self) -> impl Ord {
        (self.record.time, &self.host, self.sequence, &self.line)
    }

    /// `None` unless the line is intact and signed with its host's enrolled key.
    pub fn signed(line: &str, keys: &Keys) -> Option<Self> {
        let link = Link::check(line.as_bytes())?;
        let entry = Self::of(&link, serde_json::from_str(line).ok()?, line.as_bytes());
        link.seal.is_by(keys.for_file(&entry.host, link.file)?).then_some(entry)
    }
}

/// Lines that were passed over, as they do not match their hash or are no record.
#[derive(Clone, Debug, Default, thiserror::Error)]
#[error("left out {} ({}); see `sguard audit verify`", counted(.lines, "damaged line"), .first.join(", "))]
pub struct Damage {
    pub lines: u64,
    /// The first ten, as `FILE:LINE`.
    pub first: Vec<String>,
}

impl Damage {
    pub fn check(self) -> Result<(), Self> {
        if self.lines == 0 { Ok(()) } else { Err(self) }
    }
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
                    damage.first.extend(
                        (damage.lines <= 10).then(|| format!("{}:{number}", file.display())),
                    );
                }
            }
        })?;
    }
    found.sort_by(|a, b| a.order().cmp(&b.order()));
    found.dedup_by(|a, b| a.line == b.line);
    Ok((found, damage))
}

/// One host's latest record that `wanted` picks. Files are read from their ends.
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
