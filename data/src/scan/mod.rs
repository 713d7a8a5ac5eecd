//! Finds likely identifiers in files, in constant memory. It gives their places and never their values.

mod dicom;
mod format;
mod numbers;

use std::ffi::OsString;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;

use flate2::read::MultiGzDecoder;
use indicatif::ProgressBar;
use regex::bytes::{Regex, RegexBuilder};
use serde::Serialize;
use sguard_policy::Patterns;
use sguard_policy::text::quoted;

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

struct Search {
    regex: Regex,
    /// `None` for the numbers that sguard knows, whose matches it checks further.
    kind: Option<String>,
}

impl Search {
    fn next(&self, text: &[u8], mut from: usize) -> Option<(&str, Range<usize>)> {
        loop {
            let found = self.regex.find_at(text, from)?.range();
            if let Some(kind) = &self.kind {
                return Some((kind, found));
            }
            match numbers::check(text, found.clone()) {
                Some(number) => return Some(number),
                // It may have hidden one that begins within it.
                None => from = found.start + 1,
            }
        }
    }

    fn all<'t>(
        &'t self,
        text: &'t [u8],
        mut from: usize,
    ) -> impl Iterator<Item = (&'t str, Range<usize>)> {
        std::iter::from_fn(move || self.next(text, from).inspect(|(_, found)| from = found.end))
    }
}

pub struct Scanner {
    searches: Vec<Search>,
    window: Vec<u8>,
}

impl Scanner {
    /// The extended regular expression that finds the candidates for the numbers that it knows.
    pub const NUMBERS: &str = numbers::PATTERN;

    pub fn new(patterns: &Patterns) -> io::Result<Self> {
        let own =
            patterns.iter().map(|(name, text)| (Some(format!("pattern.{name}")), text.as_str()));
        let searches = [(None, numbers::PATTERN)].into_iter().chain(own).map(|(kind, text)| {
            let regex = RegexBuilder::new(text).unicode(false).multi_line(true).crlf(true).build();
            let unusable = |error| {
                io::Error::other(format!(
                    "{}: {error}",
                    quoted(kind.as_deref().unwrap_or_default())
                ))
            };
            Ok(Search { regex: regex.map_err(unusable)?, kind })
        });
        Ok(Self {
            searches: searches.collect::<io::Result<_>>()?,
            window: Vec::with_capacity(WINDOW),
        })
    }

    /// With stars in place of each identifier.
    pub fn masked(&self, path: &Name) -> Name {
        let mut masked = path.bytes().to_vec();
        let found = self.searches.iter().flat_map(|search| search.all(path.bytes(), 0));
        found.for_each(|(_, place)| masked[place].fill(b'*'));
        // A pattern may be tied to the start or the end of a name.
        let mut start = 0;
        for part in path.bytes().split(|&byte| byte == b'/') {
            let found = self.searches.iter().flat_map(|search| search.all(part, 0));
            found.for_each(|(_, place)| masked[start..][place].fill(b'*'));
            start += part.len() + 1;
        }
        Name::of(OsString::from_vec(masked))
    }

    pub(crate) fn name(&self, name: &[u8], scanned: &mut Scanned) {
        for part in name.split(|&byte| byte == b'/') {
            let found = self.searches.iter().flat_map(|search| search.all(part, 0));
            found.for_each(|(kind, _)| scanned.add(kind).in_name = true);
        }
    }

    /// What was found before an error is kept.
    pub fn content(&mut self, mut from: impl Read) -> Scanned {
        let mut scanned = Scanned::default();
        let mut read = || {
            self.window.clear();
            self.fill(&mut from)?;
            if !format::is_gzip(&self.window) {
                return self.search(&mut from, &mut scanned);
            }
            let packed = io::Cursor::new(self.window.split_off(0)).chain(&mut from);
            self.window.reserve(WINDOW);
            self.search(&mut MultiGzDecoder::new(packed), &mut scanned)
        };
        scanned.unread = read().err().map(|error| error.to_string());
        scanned
    }

    fn fill(&mut self, from: &mut dyn Read) -> io::Result<usize> {
        from.take((WINDOW - self.window.len()) as u64).read_to_end(&mut self.window)
    }

    fn search(&mut self, from: &mut dyn Read, scanned: &mut Scanned) -> io::Result<()> {
        // The line that the window begins in, and where in the window each search goes on.
        let (mut line, mut resume) = (1, vec![0; self.searches.len()]);
        let mut filled = self.fill(from);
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
                .or_else(|| format::binary(&self.window).filter(|_| !is_dicom));
            let (text, is_last) = (&self.window, self.window.len() < WINDOW || filled.is_err());
            let end = if is_last { text.len() } else { text.len() - LONGEST_MATCH };
            for (search, resume) in self.searches.iter().zip(&mut resume) {
                for (kind, found) in search.all(text, *resume).take_while(|(_, it)| it.start < end)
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
            for (at, search) in resume.iter_mut().zip(&self.searches) {
                let label = if search.kind.is_none() { numbers::LONGEST_LABEL } else { 0 };
                *at = (*at).max(end - label) - done;
            }
            line += newlines(&text[..done]);
            self.window.drain(..done);
            filled = self.fill(from);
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

fn newlines(text: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', text).count() as u64
}
