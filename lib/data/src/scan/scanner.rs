//! Finds likely identifiers in one file's content and name, in constant memory. The results hold
//! line numbers, and never the identifiers themselves.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;

use anyhow::Result;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use serde::Serialize;
use sguard_policy::Patterns;

use super::search::Search;
use super::{dicom, format, numbers};
use crate::FilePath;

/// How much of a file is searched at a time.
const WINDOW: usize = 512 << 10;
/// A match that is longer can be missed where two windows meet.
const LONGEST_MATCH: usize = 4 << 10;
/// How much of the text before a match a pattern can see.
const BEHIND: usize = 2 * numbers::LONGEST_LABEL;
const MAX_LINES: usize = 10;

#[derive(Debug, Default, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// `ssn`, `card`, `dicom.` and a field's keyword, or `pattern.` and a name.
    pub kind: String,
    pub count: u64,
    /// The first few lines with such a match. Empty for a DICOM field.
    pub lines: Vec<u64>,
    pub in_name: bool,
}

#[derive(Debug, Default, Serialize)]
pub struct Scanned {
    pub findings: Vec<Finding>,
    /// The file's format, if only the raw bytes could be searched.
    pub not_understood: Option<&'static str>,
    /// Why the file could not be read to its end.
    pub unread: Option<String>,
}

impl Scanned {
    fn add(&mut self, kind: &str) -> &mut Finding {
        let at = self.findings.iter().position(|it| it.kind == kind).unwrap_or(self.findings.len());
        if at == self.findings.len() {
            self.findings.push(Finding { kind: kind.to_owned(), ..Finding::default() });
        }
        self.findings[at].count += 1;
        &mut self.findings[at]
    }

    pub fn is_clean(&self) -> bool {
        self.findings.is_empty() && self.not_understood.is_none() && self.unread.is_none()
    }
}

pub struct Scanner {
    /// The built-in search for numbers, followed by the site's patterns.
    searches: Vec<Search>,
    /// Finds a column of social security numbers in a table's first line.
    header: Search,
    /// Replaces the built-in search in a table that has such a column.
    in_table: Search,
    window: Vec<u8>,
}

impl Scanner {
    pub fn new(patterns: &Patterns) -> Result<Self> {
        let own =
            patterns.iter().map(|(name, text)| Search::new(Some(format!("pattern.{name}")), text));
        let searches = [Search::new(None, numbers::PATTERN)].into_iter().chain(own);
        Ok(Self {
            searches: searches.collect::<Result<_>>()?,
            header: Search::new(None, numbers::HEADER)?,
            in_table: Search::new(None, &[numbers::PATTERN, numbers::CELL].join("|"))?,
            window: Vec::with_capacity(WINDOW),
        })
    }

    /// `path` with stars in place of each identifier.
    pub fn masked(&self, path: &FilePath) -> FilePath {
        let mut masked = path.bytes().to_vec();
        let found = self.searches.iter().flat_map(|search| search.in_name(path.bytes()));
        found.for_each(|(_, place)| masked[place].fill(b'*'));
        // A pattern may be tied to the start or the end of a name.
        let mut start = 0;
        for part in path.bytes().split(|&byte| byte == b'/') {
            let found = self.searches.iter().flat_map(|search| search.in_name(part));
            found.for_each(|(_, place)| masked[start..][place].fill(b'*'));
            start += part.len() + 1;
        }
        FilePath::of(OsString::from_vec(masked))
    }

    pub(crate) fn name(&self, name: &[u8], scanned: &mut Scanned) {
        for part in name.split(|&byte| byte == b'/') {
            let found = self.searches.iter().flat_map(|search| search.in_name(part));
            found.for_each(|(kind, _)| scanned.add(kind).in_name = true);
        }
    }

    /// If reading fails, the result keeps what was found until then.
    pub fn content(&mut self, mut from: impl Read) -> Scanned {
        let mut scanned = Scanned::default();
        let mut read = || {
            let start = first_two(&mut from)?;
            let whole = start.as_slice().chain(&mut from);
            match start == format::GZIP {
                true => self.search(&mut MultiGzDecoder::new(whole), &mut scanned),
                false => self.search(&mut { whole }, &mut scanned),
            }
        };
        scanned.unread = read().err().map(|error| error.to_string());
        scanned
    }

    /// A first line that holds a number itself is a record with labels, and not a table's header.
    fn has_a_header(&self) -> bool {
        let start = &self.window[..self.window.len().min(LONGEST_MATCH)];
        let line = &start[..memchr::memchr(b'\n', start).unwrap_or(start.len())];
        self.header.regex.is_match(line) && self.searches[0].in_text(line, 0).next().is_none()
    }

    fn search(&mut self, from: &mut dyn Read, scanned: &mut Scanned) -> io::Result<()> {
        let (start, mut decoder) = (first_two(from)?, DecodeReaderBytesBuilder::new());
        let from =
            &mut decoder.utf8_passthru(true).strip_bom(true).build(start.as_slice().chain(from));
        self.window.clear();
        let mut filled = fill(&mut self.window, from);
        let numbers = if self.has_a_header() { &self.in_table } else { &self.searches[0] };
        let searches = [numbers].into_iter().chain(&self.searches[1..]);
        // Each search, with the offset in the window at which it resumes.
        let mut searches = Vec::from_iter(searches.map(|it| (it, 0)));
        // The line in which the window begins.
        let mut line = 1;
        let fields = dicom::patient_fields(&self.window, self.window.len() < WINDOW);
        let is_dicom = fields.is_some();
        scanned.not_understood = match fields {
            Some(dicom::Fields { found, unread }) => {
                found.iter().for_each(|keyword| _ = scanned.add(&format!("dicom.{keyword}")));
                unread
            }
            None => format::known(&self.window),
        };
        loop {
            scanned.not_understood = scanned
                .not_understood
                .or_else(|| format::binary(&self.window).filter(|_| !is_dicom))
                .or_else(|| format::doubtful_utf16(&start, &self.window));
            let (text, is_last) = (&self.window, self.window.len() < WINDOW || filled.is_err());
            let end = if is_last { text.len() } else { text.len() - LONGEST_MATCH };
            for (search, resume) in &mut searches {
                let matches = search.in_text(text, *resume);
                for (kind, found) in matches.take_while(|(_, it)| it.start < end) {
                    let lines = &mut scanned.add(kind).lines;
                    if lines.len() < MAX_LINES {
                        lines.push(line + newlines(&text[..found.start]));
                    }
                    *resume = found.end;
                }
            }
            if is_last {
                scanned.findings.iter_mut().for_each(|finding| finding.lines.dedup());
                return filled.map(drop);
            }
            let done = end - BEHIND;
            for (search, at) in &mut searches {
                let label = if search.kind.is_none() { numbers::LONGEST_LABEL } else { 0 };
                *at = (*at).max(end - label) - done;
            }
            line += newlines(&text[..done]);
            self.window.drain(..done);
            filled = fill(&mut self.window, from);
        }
    }
}

fn first_two(from: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    from.take(2).read_to_end(&mut start).map(|_| start)
}

fn fill(window: &mut Vec<u8>, from: &mut dyn Read) -> io::Result<usize> {
    from.take((WINDOW - window.len()) as u64).read_to_end(window)
}

fn newlines(text: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', text).count() as u64
}
