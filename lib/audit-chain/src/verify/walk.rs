//! Goes along one host's chain.
//!
//! Checking a signature takes a hundred times as long as a hash, and through the hashes it covers
//! all earlier records. So only the last signature of each stretch of records is checked. If that
//! one fails, a binary search finds where the forgery begins.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::LazyLock;

use jiff::Timestamp;
use memchr::memmem::Finder;
use sguard_audit::{Event, Record};

use super::{Anchor, Fault, Finding, HostReport, MOST_FINDINGS, Trust};
use crate::link::{Head, Link, Seal};
use crate::reader::Piece;
use crate::segment::Opening;
use crate::times::time_of;
use crate::{PublicKey, Segment};

/// How far back a line that was delivered twice is still compared with its first copy.
const REMEMBERED_HASHES: usize = 250_000;
const LONGEST_STRETCH: usize = 2048;

static LOST: LazyLock<Finder> = LazyLock::new(|| Finder::new(br#""event.action":"lost""#));

#[derive(Clone, Default)]
struct Place {
    file: Rc<PathBuf>,
    line: u64,
}

impl Place {
    fn finding(&self, record: u64, fault: Fault) -> Finding {
        Finding { record, fault, file: self.file.to_path_buf(), line: self.line }
    }
}

/// A record that no checked signature covers yet.
struct Unchecked {
    sequence: u64,
    segment: Segment,
    seal: Seal,
    place: Place,
}

/// Consecutive lines whose sequence numbers are below the chain's last one.
#[derive(Clone, Copy)]
struct Earlier {
    first: u64,
    last: u64,
    /// One of the lines is a repeat, which shows that the host has sent them all again.
    has_repeat: bool,
}

#[derive(Default)]
pub struct Walk<'t> {
    /// The host's enrolled keys, oldest first.
    keys: Vec<&'t PublicKey>,
    place: Place,
    head: Head,
    last_line: Vec<u8>,
    /// Changed lines since `head`. Each stands for the record that was due in its place.
    changed: u64,
    /// Rising by sequence number.
    seen: VecDeque<Head>,
    /// Set if the last line had a number that the chain had passed.
    earlier: Option<Earlier>,
    stretch: Vec<Unchecked>,
    segments: BTreeSet<Segment>,
    /// The gap before the first file, which is no fault if retention has made it.
    leading_gap: Option<(Finding, Segment, u64)>,
    /// The anchors whose hash has not been found in the chain yet.
    anchors: Vec<&'t Anchor>,
    /// The latest time in the last file so far.
    latest: Option<Timestamp>,
    /// The place and the number of the host's first record of a loss.
    first_loss: Option<(Place, u64)>,
    lost: u64,
    report: HostReport,
}

impl<'t> Walk<'t> {
    pub fn new(host: &str, trust: &'t Trust) -> Self {
        let is_own = |it: &&Anchor| it.host.eq_ignore_ascii_case(host) && it.records > 0;
        let anchors = trust.anchors.iter().filter(is_own).collect();
        let mut walk = Self { keys: trust.keys.of(host).collect(), anchors, ..Self::default() };
        walk.report.end.host = host.to_owned();
        walk
    }

    fn note(&mut self, record: u64, fault: Fault) {
        self.report.add(self.place.finding(record, fault));
    }

    /// Gives the line if it is a record that has not come before.
    pub fn step<'l>(&mut self, file: &Path, line: u64, piece: Piece<'l>) -> Option<&'l [u8]> {
        if self.place.file.as_os_str() != file.as_os_str() {
            self.place.file = Rc::new(file.into());
        }
        self.place.line = line;
        let due = self.head.sequence + self.changed + 1;
        match piece {
            Piece::Torn => self.note(due, Fault::Torn),
            Piece::Damaged => {
                self.changed += 1;
                self.note(due, Fault::Changed);
            }
            Piece::Record(link, _) if link.host != self.report.end.host.as_bytes() => {
                let last = self.report.findings.last();
                if !last.is_some_and(|it| it.fault == Fault::OfAnotherHost && *it.file == *file) {
                    self.note(link.head.sequence, Fault::OfAnotherHost);
                }
            }
            Piece::Record(link, text) if link.head.sequence <= self.head.sequence => {
                return self
                    .judge_earlier(link, text)
                    .then_some(text)
                    .inspect(|_| self.count_loss(link, text));
            }
            Piece::Record(link, text) => {
                self.judge_later(link, text, due);
                self.count_loss(link, text);
                return Some(text);
            }
        }
        None
    }

    fn count_loss(&mut self, link: &Link, text: &[u8]) {
        // The search spares nearly every line the parser.
        let record = LOST.find(text).and_then(|_| serde_json::from_slice::<Record>(text).ok());
        if let Some(Event::Lost(lost)) = record.map(|it| it.event()) {
            self.first_loss.get_or_insert((self.place.clone(), link.head.sequence));
            self.lost = self.lost.saturating_add(lost.count);
        }
    }

    fn judge_later(&mut self, link: &Link, text: &[u8], due: u64) {
        let sequence = link.head.sequence;
        let is_next = sequence == self.head.sequence + 1;
        if !is_next || link.previous != self.head.hash {
            self.check_stretch();
        }
        if is_next && self.changed > 0 {
            let newest = self.report.findings.iter_mut().rev();
            let blamed =
                newest.take_while(|it| it.fault == Fault::Changed && it.record >= sequence);
            blamed.for_each(|it| (it.record, it.fault) = (sequence, Fault::Damaged));
        }
        if sequence > due {
            let opening = self.opening(link, text);
            let before = opening.and_then(|it| it.previous_file);
            let fault = match before.filter(|file| !self.segments.contains(file)) {
                Some(missing) => Fault::MissingFile { missing },
                None => Fault::Missing { through: sequence - 1 },
            };
            let finding = self.place.finding(due, fault);
            match opening.is_some() && due == 1 {
                true => self.leading_gap = Some((finding, link.file, sequence)),
                false => self.report.add(finding),
            }
        } else if is_next && link.previous != self.head.hash {
            self.note(self.head.sequence.max(1), Fault::Replaced);
        }
        self.advance(link, text);
    }

    /// For a line whose number the chain has passed. A second delivery of a line is no fault.
    fn judge_earlier(&mut self, link: &Link, text: &[u8]) -> bool {
        let sequence = link.head.sequence;
        let found = self.seen.binary_search_by_key(&sequence, |head| head.sequence);
        let is_forgotten = found == Err(0) && self.seen.len() == REMEMBERED_HASHES;
        let is_anew = sequence == 1 && link.file > self.report.end.last_file;
        let before = self.earlier.take().filter(|it| it.last == sequence - 1);
        let (first, has_repeat) = before.map_or((sequence, false), |it| (it.first, it.has_repeat));
        let earlier = Earlier { first, last: sequence, has_repeat };
        match found {
            Ok(index) if self.seen[index] == link.head => {
                self.earlier = Some(Earlier { has_repeat: true, ..earlier });
                // rsyslog puts what it was sending when it was stopped at the end of its queue.
                let is_put_right = |it: &Finding| {
                    it.fault == Fault::OutOfOrder && (first..=sequence).contains(&it.record)
                };
                if before.is_some() {
                    self.report.findings.retain(|it| !is_put_right(it));
                }
            }
            // The host has continued its chain from this line. That is one finding, not one per line.
            _ if is_anew || found.is_ok() && self.is_signed(link.file, link.seal) => {
                self.check_stretch();
                match is_anew && self.keys.iter().any(|key| key.since == link.file) {
                    true => self.note(self.head.sequence, Fault::BeganAnew),
                    false => self.note(sequence, Fault::Conflicting),
                }
                self.seen.truncate(found.unwrap_or(0));
                self.advance(link, text);
                return true;
            }
            Ok(_) => self.note(sequence, Fault::Conflicting),
            Err(_) if is_forgotten => self.note(sequence, Fault::LateRepeat),
            Err(index) => {
                self.close_gap(sequence);
                // What rsyslog has lost comes when its host sends a whole stretch again.
                let is_signed = self.is_signed(link.file, link.seal);
                if !(is_signed && has_repeat) {
                    self.note(sequence, Fault::OutOfOrder);
                }
                if is_signed {
                    self.earlier = Some(earlier);
                    Opening::of(text).inspect(|opening| self.take_late_opening(link, opening));
                    self.seen.insert(index, link.head);
                    self.seen.drain(..self.seen.len().saturating_sub(REMEMBERED_HASHES));
                    self.anchors.retain(|anchor| anchor.last_hash != link.head.hash);
                }
                return is_signed;
            }
        }
        false
    }

    /// Takes one record out of those that were found missing.
    fn close_gap(&mut self, sequence: u64) {
        let mut findings = Vec::new();
        for finding in std::mem::take(&mut self.report.findings) {
            match finding.fault {
                Fault::Missing { through } if (finding.record..=through).contains(&sequence) => {
                    let sides = [(finding.record, sequence - 1), (sequence + 1, through)];
                    for (record, through) in sides.into_iter().filter(|(from, to)| from <= to) {
                        let fault = Fault::Missing { through };
                        findings.push(Finding { record, fault, ..finding.clone() });
                    }
                }
                _ => findings.push(finding),
            }
        }
        // Each split adds one.
        self.report.findings_left_out += findings.len().saturating_sub(MOST_FINDINGS) as u64;
        findings.truncate(MOST_FINDINGS);
        self.report.findings = findings;
    }

    /// For a file's first record that arrives late: it still says which files were allowed to go.
    fn take_late_opening(&mut self, link: &Link, opening: &Opening) {
        self.report.kept_from = self.report.kept_from.max(opening.kept_from);
        let (findings, sequence) = (&mut self.report.findings, link.head.sequence);
        let all_before = (1, Fault::Missing { through: sequence - 1 });
        if let Some(at) = findings.iter().position(|it| (it.record, it.fault) == all_before) {
            self.leading_gap = Some((findings.remove(at), link.file, sequence));
        }
    }

    fn advance(&mut self, link: &Link, text: &[u8]) {
        let Head { sequence, hash } = link.head;
        let is_new_file = link.file != self.report.end.last_file;
        if is_new_file || self.stretch.len() == LONGEST_STRETCH {
            self.check_stretch();
        }
        let (segment, seal, place) = (link.file, link.seal, self.place.clone());
        self.stretch.push(Unchecked { sequence, segment, seal, place });
        if is_new_file {
            let opening = self.opening(link, text);
            if opening.is_some_and(|it| self.misdates_last_file(&it)) {
                self.note(sequence, Fault::Misdated);
            }
            self.latest = None;
            let kept_from = opening.map(|it| it.kept_from).unwrap_or_default();
            self.report.kept_from = self.report.kept_from.max(kept_from);
            self.check_stretch();
            self.segments.insert(segment);
        }

        (self.head, self.changed, self.report.end.last_file) = (link.head, 0, segment);
        (self.earlier, self.latest) = (None, self.latest.max(time_of(text)));
        text.clone_into(&mut self.last_line);
        self.anchors.retain(|anchor| anchor.last_hash != hash);
        if self.seen.len() == REMEMBERED_HASHES {
            self.seen.pop_front();
        }
        self.seen.push_back(self.head);
    }

    /// Whether the file that has just ended has a later record than the next file's `opening` states.
    fn misdates_last_file(&self, opening: &Opening) -> bool {
        let (Some(stated), Some(found)) = (opening.previous_latest, self.latest) else {
            return false;
        };
        opening.previous_file == Some(self.report.end.last_file) && stated < found
    }

    /// `None` unless the line is the first of a file, and signed with the enrolled key.
    fn opening(&self, link: &Link, text: &[u8]) -> Option<Opening> {
        let is_first = link.file != self.report.end.last_file;
        is_first.then(|| Opening::of(text))?.filter(|_| self.is_signed(link.file, link.seal))
    }

    fn is_signed(&self, segment: Segment, seal: Seal) -> bool {
        seal.is_valid(segment, self.keys.iter().copied())
    }

    fn check_stretch(&mut self) {
        let stretch = std::mem::take(&mut self.stretch);
        let is_signed = |it: &Unchecked| self.is_signed(it.segment, it.seal);
        let is_forged = |it: &Unchecked| !self.keys.is_empty() && !is_signed(it);
        let Some(last) = stretch.last().filter(|it| is_forged(it)) else { return };
        let first = &stretch[stretch[..stretch.len() - 1].partition_point(is_signed)];
        let fault = Fault::Forged { through: last.sequence };
        let before = Fault::Forged { through: first.sequence - 1 };
        match self.report.findings.last_mut().filter(|finding| finding.fault == before) {
            Some(finding) => finding.fault = fault,
            None => self.report.add(first.place.finding(first.sequence, fault)),
        }
    }

    pub fn finish(mut self, host_dir: &Path) -> HostReport {
        self.check_stretch();
        self.place = Place { file: Rc::new(host_dir.into()), line: 0 };
        let (Head { sequence, hash }, kept_from) = (self.head, self.report.kept_from);
        if sequence == 0 {
            if self.report.findings.is_empty() {
                self.note(1, Fault::NoRecords);
            }
            return self.report;
        }
        if self.keys.is_empty() {
            self.note(0, Fault::NotEnrolled);
        }
        match self.leading_gap.take() {
            Some((finding, first, _)) if first > kept_from => self.report.add(finding),
            Some((.., first)) => self.note(first, Fault::Expired),
            None => {}
        }
        for key in self.keys.clone().into_iter().filter(|key| key.since >= kept_from) {
            let fault = Fault::MissingFile { missing: key.since };
            let is_named = self.report.findings.iter().any(|finding| finding.fault == fault);
            if !self.segments.contains(&key.since) && !is_named {
                self.note(0, fault);
            }
        }
        // A record that is named already need not be named again.
        let is_sound = self.report.findings.is_empty();
        for anchor in std::mem::take(&mut self.anchors) {
            let through = anchor.records;
            if (anchor.last_file, through) > (self.report.end.last_file, sequence + self.changed) {
                self.note(through.min(sequence + self.changed + 1), Fault::Cut { through });
            } else if anchor.last_file >= kept_from && is_sound {
                self.note(through, Fault::Differs);
            }
        }
        // Last, and as one finding, so that a loss hides no tampering.
        if let Some((place, record)) = self.first_loss {
            self.report.add(place.finding(record, Fault::Lost { count: self.lost }));
        }
        self.report.last_time =
            serde_json::from_slice(&self.last_line).ok().map(|it: Record| it.time);
        (self.report.end.records, self.report.end.last_hash) = (sequence, hash);
        self.report
    }
}
