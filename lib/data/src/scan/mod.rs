//! Finds likely identifiers in files, in constant memory. It gives their places and never their values.

mod dicom;
mod format;
mod numbers;
mod search;

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use indicatif::ProgressBar;
use serde::Serialize;
use sguard_policy::Patterns;

use self::search::Search;
use crate::tree::Kind;
use crate::{Name, Spot};

const WINDOW: usize = 512 << 10;
/// A match that is longer can be missed where two windows meet.
const LONGEST_MATCH: usize = 4 << 10;
/// What a pattern may see of the text before its match.
const BEHIND: usize = 2 * numbers::LONGEST_LABEL;
const MOST_LINES: usize = 10;

#[derive(Debug, Default, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// `ssn`, `card`, `dicom.` and a field's keyword, or `pattern.` and a name.
    pub kind: String,
    pub count: u64,
    /// The first few that have one. A DICOM field has none.
    pub lines: Vec<u64>,
    pub in_name: bool,
}

#[derive(Debug, Default, Serialize)]
pub struct Scanned {
    pub findings: Vec<Finding>,
    /// What it is, if only its raw bytes could be searched.
    pub not_understood: Option<&'static str>,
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

#[derive(Debug, Default, Serialize)]
pub struct Totals {
    pub files: u64,
    pub with_findings: u64,
    pub not_understood: u64,
    pub unread: u64,
    /// What they lead to is searched only where it lies.
    pub symlinks: u64,
}

impl Totals {
    pub fn add(&mut self, scanned: &Scanned) {
        self.with_findings += u64::from(!scanned.findings.is_empty());
        self.not_understood += u64::from(scanned.not_understood.is_some());
        self.unread += u64::from(scanned.unread.is_some());
    }
}

pub struct Scanner {
    searches: Vec<Search>,
    header: Search,
    /// In place of the first search, for a table that has such a header.
    in_table: Search,
    window: Vec<u8>,
}

impl Scanner {
    /// The extended regular expression that finds the candidates for the numbers that it knows.
    pub const NUMBERS: &str = numbers::PATTERN;

    pub fn new(patterns: &Patterns) -> io::Result<Self> {
        let own =
            patterns.iter().map(|(name, text)| Search::new(Some(format!("pattern.{name}")), text));
        let searches = [Search::new(None, numbers::PATTERN)].into_iter().chain(own);
        Ok(Self {
            searches: searches.collect::<io::Result<_>>()?,
            header: Search::new(None, numbers::HEADER)?,
            in_table: Search::new(None, &[numbers::PATTERN, numbers::CELL].join("|"))?,
            window: Vec::with_capacity(WINDOW),
        })
    }

    /// With stars in place of each identifier.
    pub fn masked(&self, path: &Name) -> Name {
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
        Name::of(OsString::from_vec(masked))
    }

    pub(crate) fn name(&self, name: &[u8], scanned: &mut Scanned) {
        for part in name.split(|&byte| byte == b'/') {
            let found = self.searches.iter().flat_map(|search| search.in_name(part));
            found.for_each(|(kind, _)| scanned.add(kind).in_name = true);
        }
    }

    /// What was found before an error is kept.
    pub fn content(&mut self, mut from: impl Read) -> Scanned {
        let mut scanned = Scanned::default();
        let mut read = || {
            let start = first_two(&mut from)?;
            let whole = start.as_slice().chain(&mut from);
            match format::is_gzip(&start) {
                true => self.search(&mut MultiGzDecoder::new(whole), &mut scanned),
                false => self.search(&mut { whole }, &mut scanned),
            }
        };
        scanned.unread = read().err().map(|error| error.to_string());
        scanned
    }

    /// A first line with a number of its own is a record, which the labels cover.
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
        // Each with where in the window it goes on, and the line that the window begins in.
        let mut searches = Vec::from_iter(searches.map(|it| (it, 0)));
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
                for (kind, found) in
                    search.in_text(text, *resume).take_while(|(_, it)| it.start < end)
                {
                    let lines = &mut scanned.add(kind).lines;
                    if lines.len() < MOST_LINES {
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

    /// `tell` hears of each path that is not clean, by its masked name.
    pub fn spot(
        &mut self,
        spot: &Spot,
        progress: &ProgressBar,
        totals: &mut Totals,
        mut tell: impl FnMut(Name, Scanned) -> io::Result<()>,
    ) -> io::Result<()> {
        let unread = |cause: String| Scanned { unread: Some(cause), ..Scanned::default() };
        for (path, facts) in spot.walk() {
            let mut scanned = match facts.map(|facts| facts.kind) {
                Ok(Kind::File) => {
                    totals.files += 1;
                    let opened = spot.tree.file(&path).map_err(|error| error.to_string());
                    opened.map_or_else(unread, |(file, _)| self.content(progress.wrap_read(file)))
                }
                Ok(Kind::Symlink) => {
                    totals.symlinks += 1;
                    Scanned::default()
                }
                Ok(Kind::Special) if path == spot.within => unread("it is no regular file".into()),
                Ok(Kind::Folder | Kind::Special) => Scanned::default(),
                Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
                    unread(format!("{error}; scan it by its own path"))
                }
                Err(error) => unread(error.to_string()),
            };
            let shown = spot.typed.join(spot.below(&path));
            self.name(shown.split().1.as_encoded_bytes(), &mut scanned);
            totals.add(&scanned);
            if !scanned.is_clean() {
                tell(self.masked(&shown), scanned)?;
            }
        }
        Ok(())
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
