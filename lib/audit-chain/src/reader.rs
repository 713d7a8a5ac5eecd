//! Reads a directory of chains, `DIR/HOST/*.jsonl`, in bounded memory.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sguard_sys::fs::at_path;

use crate::link::{Link, is_torn, split_joined};
use crate::segment::{files, sorted_listing};
use crate::{MAX_LINE_BYTES, Segment};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Line<'t> {
    pub number: u64,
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
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        if reader.by_ref().take(MOST as u64).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        let is_unfinished = !line.ends_with(b"\n");
        if is_unfinished && line.len() == MOST {
            reader.skip_until(b'\n')?;
            visit(Line { number, text: &line, is_unfinished: false })?;
        } else if !line.trim_ascii().is_empty() {
            visit(Line { number, text: line.trim_ascii(), is_unfinished })?;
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
    let mut total = 0;
    for host_dir in hosts(dir)? {
        total += files(&host_dir)?.iter().flat_map(fs::metadata).map(|it| it.len()).sum::<u64>();
    }
    Ok(total)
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

/// Goes through one host's files in the order of their names, with the number of each line.
pub(crate) fn for_each_piece(
    host_dir: &Path,
    mut visit: impl FnMut(&Path, u64, Piece),
) -> io::Result<()> {
    for file in files(host_dir)? {
        let read = |line: Line| {
            let mut rest = Some(line.text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(line.text));
            while let Some(mut text) = rest.take() {
                let mut link = Link::check(text);
                if let Some((first, others)) = link.is_none().then(|| split_joined(text)).flatten()
                {
                    (text, rest, link) = (first, Some(others), Link::check(first));
                }
                let piece = match &link {
                    Some(link) => Piece::Record(link, text),
                    None if (rest.is_some() || line.is_unfinished) && is_torn(text) => Piece::Torn,
                    None => Piece::Damaged,
                };
                visit(&file, line.number, piece);
            }
            Ok(())
        };
        File::open(&file).and_then(|source| for_each_line(source, read)).map_err(at_path(&file))?;
    }
    Ok(())
}
