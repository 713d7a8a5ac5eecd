//! Checks each host's chain, and names every record that was changed, removed or moved.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use serde::Serialize;

use crate::link::{Hash, Head, Link};
use crate::reader::{for_each_line_of_host, hosts};

/// How far back a line that was delivered twice is still compared with its first copy.
const REMEMBERED_HASHES: usize = 250_000;
/// Past this many for one host, findings are only counted.
const MOST_FINDINGS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "fault", rename_all = "snake_case")]
pub enum Fault {
    /// The line does not match its own hash.
    Changed,
    /// The record matches its own hash, but not the one that the next record holds of it.
    Replaced,
    Missing {
        through: u64,
    },
    OutOfOrder,
    /// An earlier line has the same number and other content.
    Conflicting,
    /// The line repeats a number from too long ago to be compared.
    LateRepeat,
    OfAnotherHost,
    NoRecords,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// The sequence number of the record concerned.
    pub record: u64,
    #[serde(flatten)]
    pub fault: Fault,
    pub file: PathBuf,
    /// Where the fault shows; 0 if in no line.
    pub line: u64,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let record = self.record;
        match self.fault {
            Fault::NoRecords => return write!(f, "{} holds no records", self.file.display()),
            Fault::Changed => write!(f, "record {record} was changed: it does not match its hash"),
            Fault::Replaced => {
                write!(f, "record {record} was replaced: the next does not follow it")
            }
            Fault::Missing { through } if through == record => {
                write!(f, "record {record} is missing")
            }
            Fault::Missing { through } => write!(f, "records {record} to {through} are missing"),
            Fault::OutOfOrder => write!(f, "record {record} is out of order"),
            Fault::Conflicting => write!(f, "record {record} comes again with other content"),
            Fault::LateRepeat => write!(f, "record {record} comes again, too late to be compared"),
            Fault::OfAnotherHost => write!(f, "record {record} belongs to another host"),
        }?;
        write!(f, " ({}:{})", self.file.display(), self.line)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct HostReport {
    pub host: String,
    /// The number and hash of the last record. Noted elsewhere, they reveal a later cut.
    pub records: u64,
    #[serde(with = "hex")]
    pub last_hash: Hash,
    pub findings: Vec<Finding>,
    pub findings_left_out: u64,
}

pub fn verify(dir: &Path) -> io::Result<Vec<HostReport>> {
    hosts(dir)?.iter().map(|host_dir| verify_host(host_dir)).collect()
}

fn verify_host(host_dir: &Path) -> io::Result<HostReport> {
    let mut walk = Walk::default();
    walk.report.host = host_dir.file_name().unwrap_or_default().to_string_lossy().into();
    for_each_line_of_host(host_dir, |file, line, text| {
        if let Some((record, fault)) = walk.step(text) {
            walk.note(Finding { record, fault, file: file.into(), line });
        }
        Ok(())
    })?;
    if walk.head.sequence == 0 && walk.report.findings.is_empty() {
        walk.note(Finding { record: 1, fault: Fault::NoRecords, file: host_dir.into(), line: 0 });
    }
    Ok(HostReport { records: walk.head.sequence, last_hash: walk.head.hash, ..walk.report })
}

#[derive(Default)]
struct Walk {
    head: Head,
    /// Changed lines since `head`. Each stands for the record that was due in its place.
    changed: u64,
    /// Rising by sequence number.
    seen: VecDeque<Head>,
    report: HostReport,
}

impl Walk {
    fn note(&mut self, finding: Finding) {
        match self.report.findings.len() {
            ..MOST_FINDINGS => self.report.findings.push(finding),
            _ => self.report.findings_left_out += 1,
        }
    }

    fn step(&mut self, line: &[u8]) -> Option<(u64, Fault)> {
        let due = self.head.sequence.saturating_add(self.changed + 1);
        let Some(link) = Link::check(line) else {
            self.changed += 1;
            return Some((due, Fault::Changed));
        };
        if link.host != self.report.host {
            return Some((link.sequence, Fault::OfAnotherHost));
        }
        if link.sequence <= self.head.sequence {
            return self.judge_earlier(&link).map(|fault| (link.sequence, fault));
        }
        let fault = if link.sequence > due {
            Some((due, Fault::Missing { through: link.sequence - 1 }))
        } else if link.sequence - 1 == self.head.sequence && link.previous != self.head.hash {
            Some((self.head.sequence.max(1), Fault::Replaced))
        } else {
            None
        };
        self.advance(&link);
        fault
    }

    fn advance(&mut self, link: &Link) {
        (self.head, self.changed) = (link.head(), 0);
        if self.seen.len() == REMEMBERED_HASHES {
            self.seen.pop_front();
        }
        self.seen.push_back(self.head);
    }

    /// For a line whose number the chain has passed. A second delivery of a line is no fault.
    fn judge_earlier(&mut self, link: &Link) -> Option<Fault> {
        match self.seen.binary_search_by_key(&link.sequence, |head| head.sequence) {
            Ok(index) if self.seen[index] == link.head() => None,
            // A host that lost its chain starts again. One finding says so, not one for each line.
            _ if link.sequence == 1
                && self.seen.front().is_some_and(|first| first.sequence == 1) =>
            {
                self.seen.clear();
                self.advance(link);
                Some(Fault::Conflicting)
            }
            Ok(_) => Some(Fault::Conflicting),
            Err(0) if self.seen.len() == REMEMBERED_HASHES => Some(Fault::LateRepeat),
            Err(_) => {
                let only_this = Fault::Missing { through: link.sequence };
                self.report.findings.retain(|f| (f.record, f.fault) != (link.sequence, only_this));
                Some(Fault::OutOfOrder)
            }
        }
    }
}
