//! Reads a directory of chains, `DIR/HOST/*.jsonl`, in bounded memory.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::link::Link;
use crate::{MAX_LINE_BYTES, Record, at};

/// Calls `visit` with the number and text of each line that is not blank. A line that is longer
/// than any record is cut short.
pub(crate) fn for_each_line(
    source: impl Read,
    mut visit: impl FnMut(u64, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(64 << 10, source);
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        if reader.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        let is_cut = line.len() == MAX_LINE_BYTES && !line.ends_with(b"\n");
        if is_cut {
            reader.skip_until(b'\n')?;
            visit(number, &line)?;
        } else if !line.trim_ascii().is_empty() {
            visit(number, line.trim_ascii())?;
        }
    }
    Ok(())
}

fn sorted_listing(dir: &Path, keep: fn(&Path) -> bool) -> io::Result<Vec<PathBuf>> {
    let listing = fs::read_dir(dir).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut paths: Vec<_> = listing.map_err(at(dir))?.iter().map(|entry| entry.path()).collect();
    paths.retain(|path| keep(path));
    paths.sort();
    Ok(paths)
}

/// Each host's directory in `dir`, or `dir` itself if it is one host's.
pub fn hosts(dir: &Path) -> io::Result<Vec<PathBuf>> {
    match sorted_listing(dir, Path::is_dir)? {
        none if none.is_empty() && !files(dir)?.is_empty() => Ok(vec![dir.canonicalize()?]),
        hosts => Ok(hosts),
    }
}

fn files(host_dir: &Path) -> io::Result<Vec<PathBuf>> {
    sorted_listing(host_dir, |file| file.extension().is_some_and(|extension| extension == "jsonl"))
}

/// [`for_each_line`] over one host's files, in the order of their names.
pub(crate) fn for_each_line_of_host(
    host_dir: &Path,
    mut visit: impl FnMut(&Path, u64, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    for file in files(host_dir)? {
        for_each_line(File::open(&file).map_err(at(&file))?, |number, line| {
            visit(&file, number, line)
        })?;
    }
    Ok(())
}

#[derive(Clone, Debug, Deserialize)]
pub struct Entry {
    #[serde(rename = "host.name")]
    pub host: String,
    #[serde(rename = "event.sequence")]
    pub sequence: u64,
    #[serde(flatten)]
    pub record: Record,
    /// The line as it is stored.
    #[serde(skip)]
    pub line: String,
}

/// The records in `dir` that `wanted` picks, oldest first and each once, and the number of lines
/// that were passed over because they do not match their hash.
pub fn entries(dir: &Path, wanted: impl Fn(&Record) -> bool) -> io::Result<(Vec<Entry>, u64)> {
    let (mut found, mut damaged) = (Vec::new(), 0);
    for host_dir in hosts(dir)? {
        for_each_line_of_host(&host_dir, |_, _, line| {
            match Link::check(line).and_then(|_| serde_json::from_slice::<Entry>(line).ok()) {
                Some(entry) if wanted(&entry.record) => {
                    found.push(Entry { line: String::from_utf8_lossy(line).into(), ..entry });
                }
                Some(_) => {}
                None => damaged += 1,
            }
            Ok(())
        })?;
    }
    found.sort_by(|a, b| (a.record.time, &a.line).cmp(&(b.record.time, &b.line)));
    found.dedup_by(|a, b| a.line == b.line);
    Ok((found, damaged))
}
