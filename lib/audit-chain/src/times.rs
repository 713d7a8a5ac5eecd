//! Finds the times of records without parsing them, so that a search can pass over old ones.
//!
//! A file's name cannot tell how late its records are, as the clock may have been set back. So each
//! file's first record states the latest time in the file before it, and `verify` checks that.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::LazyLock;

use jiff::Timestamp;
use memchr::memmem::Finder;

use crate::link::Link;
use crate::reader::for_each_line;
use crate::segment::Opening;
use crate::{MAX_LINE_BYTES, Segment};

static FIELD: LazyLock<Finder> = LazyLock::new(|| Finder::new(br#""@timestamp":""#));

/// The latest time in a line, which can hold a torn record and a whole one. `None` if it has no
/// time, or one that cannot be read.
pub(crate) fn time_of(line: &[u8]) -> Option<Timestamp> {
    let mut latest = None;
    for at in FIELD.find_iter(line) {
        let rest = &line[at + FIELD.needle().len()..];
        let value = str::from_utf8(&rest[..memchr::memchr(b'"', rest)?]).ok()?;
        latest = latest.max(Some(value.parse().ok()?));
    }
    latest
}

/// `None` unless the time of each line can be read.
pub(crate) fn latest_in(file: &Path) -> Option<Timestamp> {
    let mut latest = Some(Timestamp::MIN);
    let read = for_each_line(File::open(file).ok()?, |line| {
        latest = latest.zip(time_of(line.text)).map(|(so_far, time)| so_far.max(time));
        Ok(())
    });
    read.ok().and(latest).filter(|&time| time > Timestamp::MIN)
}

/// Whether the first record of `next` states that all of `file` is older than `time`.
pub(crate) fn ends_before(file: &Path, next: &Path, time: Timestamp) -> bool {
    let stated = || {
        let mut line = Vec::new();
        let start = File::open(next).ok()?.take(MAX_LINE_BYTES as u64);
        BufReader::new(start).read_until(b'\n', &mut line).ok()?;
        let opening = Link::check(line.trim_ascii()).and(Opening::of(&line))?;
        (opening.previous_file? == Segment::of(file)?).then_some(opening.previous_latest?)
    };
    stated().is_some_and(|latest| latest < time)
}
