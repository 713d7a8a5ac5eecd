//! What can be wrong with a chain, and the message for each.

use std::fmt;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::Serialize;
use sguard_types::text::counted;

use crate::Segment;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "fault", rename_all = "snake_case")]
pub enum Fault {
    /// The line does not match its own hash, or has no signature.
    Changed,
    /// The record matches its own hash, but not the one that the next record holds of it.
    Replaced,
    /// The numbers skip these records.
    Missing { through: u64 },
    /// Another file or an enrolled key names this file, which is not there.
    MissingFile { missing: Segment },
    /// The record comes after one with a higher number.
    OutOfOrder,
    /// An earlier line has the same number and other content.
    Conflicting,
    /// The line repeats a number from too long ago to be compared.
    LateRepeat,
    /// The record lies in another host's directory.
    OfAnotherHost,
    /// A host that is expected has no record at all.
    NoRecords,
    /// The hashes fit, and the signatures do not.
    Forged { through: u64 },
    /// The host has no enrolled key, so its signatures were not checked.
    NotEnrolled,
    /// Another copy goes on further.
    Cut { through: u64 },
    /// Another copy has other content under this number.
    Differs,
    /// The host's last record is older than the policy allows.
    Silent { since: Timestamp },
    /// A line that is no record, and stands in no record's place.
    Damaged,
    /// The record, which begins a file, states too early a time for the end of the previous file.
    Misdated,
    /// The host has recorded that it lost this many records, which never got a number.
    Lost { count: u64 },
    /// No fault: the files before this record are gone, as its host has allowed.
    Expired,
    /// No fault: a write that a crash cut short.
    Torn,
    /// No fault: the host lost its chain, and an admin has enrolled the new one's key.
    BeganAnew,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// The sequence number of the record concerned; 0 if that cannot be known.
    pub record: u64,
    #[serde(flatten)]
    pub fault: Fault,
    #[serde(serialize_with = "sguard_types::text::lossy_path")]
    pub file: PathBuf,
    /// Where the fault shows; 0 if in no line.
    pub line: u64,
}

impl Finding {
    /// The host itself has recorded that it lost records. Any other finding can mean tampering.
    pub fn is_counted_loss(&self) -> bool {
        matches!(self.fault, Fault::Lost { .. })
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let record = self.record;
        let span = |through| match through == record {
            true => format!("record {record} is"),
            false => format!("records {record} to {through} are"),
        };
        match self.fault {
            Fault::NoRecords => return write!(f, "{} holds no records", self.file.display()),
            Fault::Changed => write!(f, "record {record} was changed: it does not match its hash"),
            Fault::Replaced => write!(f, "record {record} was replaced: the next record holds a different hash of it"),
            Fault::Missing { through } => write!(f, "{} missing", span(through)),
            Fault::MissingFile { missing } if record == 0 => {
                write!(f, "the file {missing} is missing; it is the first file of an enrolled key")
            }
            Fault::MissingFile { missing } => {
                write!(f, "the file {missing} is missing, and all from record {record} to its end")
            }
            Fault::OutOfOrder => write!(f, "record {record} is out of order"),
            Fault::Conflicting => write!(f, "record {record} comes again with other content"),
            Fault::LateRepeat => write!(f, "record {record} comes again, too late to be compared"),
            Fault::OfAnotherHost => write!(f, "from {record} on, records belong to another host; a directory needs its host's name"),
            Fault::Forged { through } => write!(
                f,
                "{} not signed with the enrolled key: the chain was rebuilt, or the host has a new key",
                span(through)
            ),
            Fault::NotEnrolled => f.write_str(
                "no key is enrolled; pipe the output of `sguard audit key` on that host into `sguard audit enroll`",
            ),
            Fault::Cut { through } => write!(f, "the chain is truncated: {} missing", span(through)),
            Fault::Differs => write!(f, "record {record} is not the one that the other copy has"),
            Fault::Silent { since } => write!(f, "silent since record {record}, at {since:.0}"),
            Fault::Damaged => write!(f, "a damaged or oversized line stands before record {record}"),
            Fault::Misdated => write!(f, "record {record} dates the previous file too early, which hides records from `show --from`"),
            Fault::Lost { count } => write!(f, "lost {} that its disk did not take, first noted in record {record}", counted(count, "record")),
            Fault::Expired => write!(f, "the records before {record} are past their retention, and deleted"),
            Fault::Torn => write!(f, "note: an incomplete line, as a crash leaves one, stands where record {record} was due"),
            Fault::BeganAnew => write!(f, "after record {record} the host lost its chain, and began anew under an enrolled key"),
        }?;
        match self.line {
            0 => Ok(()),
            line => write!(f, " ({}:{line})", self.file.display()),
        }
    }
}
