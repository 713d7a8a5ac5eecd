//! Lists chosen records of all hosts by their time, in memory that does not grow with their number.
//!
//! No file is sure to be in the order of time. So a first pass notes where each chosen record is,
//! those notes are sorted, and each record is read again when its turn comes.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use sguard_audit::Record;
use sguard_sys::fs::at_path;
use sguard_types::text::counted;

use crate::link::Link;
use crate::reader::{Piece, for_each_line_of};
use crate::segment::files;
use crate::sort::{Sorted, Sorter};
use crate::sort_key::{KEY_BYTES, Key, Order};
use crate::times::{ends_before, time_of};
use crate::{Entry, host_name, hosts, invalid_data};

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
/// `wanted` sees them in no particular order. Lines from before `from` are not checked for damage.
pub fn entries(
    dir: &Path,
    from: Option<Timestamp>,
    mut wanted: impl FnMut(&[u8], &Record) -> bool,
) -> io::Result<(Entries, Damage)> {
    let host_dirs = hosts(dir)?;
    let names = Vec::from_iter(host_dirs.iter().map(|dir| host_name(dir)));
    let rank = |host: &[u8]| names.partition_point(|name| name.as_bytes() < host) as u32;
    let (mut sorter, mut damage, files) =
        (Sorter::default(), Damage::default(), files_from(&host_dirs, from)?);
    for (file, path) in (0..).zip(&files) {
        for_each_line_of(path, |line| {
            if from.is_some_and(|from| time_of(line.text).is_some_and(|time| time < from)) {
                return;
            }
            line.for_each_piece(|offset, piece| {
                if let Piece::Record(link, text) = piece
                    && let Ok(record) = serde_json::from_slice::<Record>(text)
                {
                    if from.is_none_or(|from| record.time >= from) && wanted(link.host, &record) {
                        let order = Order::new(record.time, rank(link.host), link);
                        sorter
                            .push(Key { order, file, offset, length: text.len() as u32 }.encode());
                    }
                } else if !matches!(piece, Piece::Torn) {
                    damage.lines += 1;
                    let place = || format!("{}:{}", path.display(), line.number);
                    damage.first.extend((damage.lines <= 10).then(place));
                }
            });
        })?;
    }
    Ok((Entries { keys: sorter.finish()?, files, open: None, last: None }, damage))
}

/// The hosts' files that can hold a record of `from` or later.
fn files_from(host_dirs: &[PathBuf], from: Option<Timestamp>) -> io::Result<Vec<PathBuf>> {
    let mut kept = Vec::new();
    for host_dir in host_dirs {
        let mut files = files(host_dir)?.into_iter().peekable();
        while let Some(file) = files.next() {
            if !files.peek().zip(from).is_some_and(|(next, from)| ends_before(&file, next, from)) {
                kept.push(file);
            }
        }
    }
    Ok(kept)
}

pub struct Entries {
    keys: Sorted<KEY_BYTES>,
    files: Vec<PathBuf>,
    /// Only the last file stays open, as there can be more hosts than descriptors.
    open: Option<(u64, File)>,
    last: Option<Order>,
}

impl Entries {
    fn read(&mut self, key: &Key) -> io::Result<Entry> {
        let path = &self.files[key.file as usize];
        let open = self.open.take().filter(|(file, _)| *file == key.file).map(|(_, open)| open);
        let open = open.map_or_else(|| File::open(path), Ok).map_err(at_path(path))?;
        let mut line = vec![0; key.length as usize];
        open.read_exact_at(&mut line, key.offset).map_err(at_path(path))?;
        self.open = Some((key.file, open));
        let changed = || at_path(path)(invalid_data("it has changed while it was being read"));
        let link = Link::check(&line).filter(|link| key.order.is_of(link)).ok_or_else(changed)?;
        Ok(Entry::of(&link, serde_json::from_slice(&line)?, &line))
    }
}

impl Iterator for Entries {
    type Item = io::Result<Entry>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let key = match self.keys.pop().transpose()? {
                Ok(bytes) => Key::decode(&bytes),
                Err(error) => return Some(Err(error)),
            };
            if self.last.replace(key.order) != Some(key.order) {
                return Some(self.read(&key));
            }
        }
    }
}
