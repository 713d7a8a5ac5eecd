//! Reads a directory of chains, `DIR/HOST/*.jsonl`, line by line in bounded memory.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sguard_audit::Record;
use sguard_sys::fs::at_path;

use crate::link::{Link, is_torn, split_joined};
use crate::segment::{files, sorted_listing};
use crate::{Keys, MAX_LINE_BYTES, Segment};

pub(crate) struct Line<'t> {
    pub number: u64,
    /// Where `text` begins in the source.
    pub offset: u64,
    pub text: &'t [u8],
    pub is_unfinished: bool,
}

/// Calls `visit` with each line that is not blank. A line that is longer than a record and a torn
/// one together is cut short.
pub(crate) fn for_each_line(
    source: impl Read,
    mut visit: impl FnMut(Line) -> io::Result<()>,
) -> io::Result<()> {
    const MOST: usize = 2 * MAX_LINE_BYTES;
    let mut reader = BufReader::with_capacity(128 << 10, source);
    let (mut line, mut end) = (Vec::new(), 0);
    for number in 1.. {
        line.clear();
        if reader.by_ref().take(MOST as u64).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        let (offset, is_unfinished) = (end, !line.ends_with(b"\n"));
        end += line.len() as u64;
        if is_unfinished && line.len() == MOST {
            end += reader.skip_until(b'\n')? as u64;
            visit(Line { number, offset, text: &line, is_unfinished: false })?;
        } else if !line.trim_ascii().is_empty() {
            let offset = end - line.trim_ascii_start().len() as u64;
            visit(Line { number, offset, text: line.trim_ascii(), is_unfinished })?;
        }
        // What follows is the rest of a line that is being written just now.
        if is_unfinished && line.len() < MOST {
            break;
        }
    }
    Ok(())
}

/// Each host's directory in `dir`, or `dir` itself if it is one host's.
pub fn hosts(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let mut hosts = sorted_listing(dir, Path::is_dir)?;
    hosts.retain(|dir| !dir.ends_with("lost+found"));
    let is_one_hosts =
        !Segment::all(dir)?.is_empty() || hosts.is_empty() && !files(dir)?.is_empty();
    Ok(if is_one_hosts { vec![dir.canonicalize()?] } else { hosts })
}

pub fn host_name(host_dir: &Path) -> String {
    host_dir.file_name().unwrap_or_default().to_string_lossy().into()
}

/// The size of all chains in `dir`.
pub fn bytes(dir: &Path) -> io::Result<u64> {
    let files: io::Result<Vec<_>> = hosts(dir)?.iter().map(|host_dir| files(host_dir)).collect();
    Ok(files?.iter().flatten().flat_map(fs::metadata).map(|it| it.len()).sum())
}

/// When something last arrived from the host.
pub fn last_written(host_dir: &Path) -> Option<SystemTime> {
    files(host_dir).ok()?.last()?.metadata().ok()?.modified().ok()
}

pub(crate) enum Piece<'t> {
    Record(&'t Link<'t>, &'t [u8]),
    /// A write that a crash cut short.
    Torn,
    Damaged,
}

impl Line<'_> {
    /// Calls `visit` with each piece of the line, and its offset in the source.
    pub fn for_each_piece(&self, mut visit: impl FnMut(u64, Piece)) {
        let mut rest = Some(self.text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(self.text));
        while let Some(mut text) = rest.take() {
            let offset = self.offset + (self.text.len() - text.len()) as u64;
            let mut link = Link::check(text);
            if let Some((first, more)) = link.is_none().then(|| split_joined(text)).flatten() {
                (text, rest, link) = (first, Some(more), Link::check(first));
            }
            let piece = match &link {
                Some(link) => Piece::Record(link, text),
                None if (rest.is_some() || self.is_unfinished) && is_torn(text) => Piece::Torn,
                None => Piece::Damaged,
            };
            visit(offset, piece);
        }
    }
}

pub(crate) fn for_each_line_of(file: &Path, mut visit: impl FnMut(Line)) -> io::Result<()> {
    let visit = |line: Line| {
        visit(line);
        Ok(())
    };
    File::open(file).and_then(|source| for_each_line(source, visit)).map_err(at_path(file))
}

/// Goes through one host's files in the order of their names, with the number of each line.
pub(crate) fn for_each_piece(
    host_dir: &Path,
    mut visit: impl FnMut(&Path, u64, Piece),
) -> io::Result<()> {
    files(host_dir)?.iter().try_for_each(|file| {
        for_each_line_of(file, |line| {
            line.for_each_piece(|_, piece| visit(file, line.number, piece));
        })
    })
}

/// A record with its place in a chain.
#[derive(Clone, Debug)]
pub struct Entry {
    pub host: String,
    pub sequence: u64,
    pub record: Record,
    /// The line as it is stored.
    pub line: String,
}

impl Entry {
    pub(crate) fn of(link: &Link, record: Record, line: &[u8]) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { host: text(link.host), sequence: link.head.sequence, record, line: text(line) }
    }

    /// `None` unless the line is intact and signed with its host's enrolled key.
    pub fn signed(line: &str, keys: &Keys) -> Option<Self> {
        let link = Link::check(line.as_bytes())?;
        let entry = Self::of(&link, serde_json::from_str(line).ok()?, line.as_bytes());
        link.seal.is_valid(link.file, keys.of(&entry.host)).then_some(entry)
    }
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
