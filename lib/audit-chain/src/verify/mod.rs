//! Checks each host's chain with public keys alone, and names every record that was changed,
//! removed, moved or forged.

mod finding;
mod walk;

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

pub use self::finding::{Fault, Finding};
use self::walk::Walk;
use crate::link::Hash;
use crate::reader::{for_each_piece, host_name, hosts};
use crate::{Keys, Segment, check_gathered};

/// Past this many for one host, findings are only counted.
const MOST_FINDINGS: usize = 100;

/// Where a host's chain ended in some copy. Kept elsewhere, it reveals a later cut.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Anchor {
    pub host: String,
    /// The number of the last record.
    pub records: u64,
    #[serde(with = "hex")]
    pub last_hash: Hash,
    #[serde(default)]
    pub last_file: Segment,
}

/// All that a log is checked against. None of it comes from that log.
#[derive(Clone, Debug, Default)]
pub struct Trust {
    pub keys: Keys,
    pub anchors: Vec<Anchor>,
    /// Only these hosts; else all in the directory and all that are enrolled.
    pub only: Option<BTreeSet<String>>,
    pub silent_after: Option<SignedDuration>,
    /// `None` for a copy of the log, where the newest record's time stands in for it.
    pub now: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct HostReport {
    #[serde(flatten)]
    pub end: Anchor,
    pub last_time: Option<Timestamp>,
    /// The host has declared earlier files past their retention.
    pub kept_from: Segment,
    pub findings: Vec<Finding>,
    pub findings_left_out: u64,
    /// Findings that are no fault.
    pub notes: Vec<Finding>,
}

impl HostReport {
    fn add(&mut self, finding: Finding) {
        let is_note = matches!(finding.fault, Fault::Torn | Fault::BeganAnew | Fault::Expired);
        let list = if is_note { &mut self.notes } else { &mut self.findings };
        match list.len() {
            ..MOST_FINDINGS => list.push(finding),
            _ => self.findings_left_out += u64::from(!is_note),
        }
    }

    /// Deletes the host's files in `dir` that are past both its own retention and `retention`.
    pub fn expire(
        &self,
        dir: &Path,
        retention: SignedDuration,
        now: Timestamp,
    ) -> io::Result<Vec<Segment>> {
        if self.kept_from == Segment::default() {
            return Ok(Vec::new());
        }
        // The directory's owner is root or rsyslog's user. Nobody else may pick what root deletes.
        let (owner, host_dir) = (dir.metadata()?.uid(), dir.join(&self.end.host));
        [dir, &host_dir].into_iter().try_for_each(|part| check_gathered(part, Some(owner)))?;
        let oldest_kept = Segment::oldest_since(&Segment::all(&host_dir)?, now - retention);
        self.kept_from.min(oldest_kept).delete_before(&host_dir)
    }
}

pub fn verify(dir: &Path, trust: &Trust) -> io::Result<Vec<HostReport>> {
    verify_and(dir, trust, |_, _| {})
}

/// [`verify`], showing `see` each host's name and each of its intact lines, once and in order.
/// Whether a line is forged shows only in the result.
pub fn verify_and(
    dir: &Path,
    trust: &Trust,
    mut see: impl FnMut(&str, &[u8]),
) -> io::Result<Vec<HostReport>> {
    let mut host_dirs = hosts(dir)?;
    let present = BTreeSet::from_iter(host_dirs.iter().map(|dir| host_name(dir).to_lowercase()));
    let anchored = trust.anchors.iter().map(|it| it.host.as_str());
    let expected: BTreeSet<_> = match &trust.only {
        Some(only) => only.iter().map(|host| host.to_lowercase()).collect(),
        None => trust.keys.hosts().chain(anchored).map(str::to_lowercase).collect(),
    };
    if trust.only.is_some() {
        host_dirs.retain(|dir| expected.contains(&host_name(dir).to_lowercase()));
    }

    let mut reports = Vec::new();
    for host_dir in &host_dirs {
        let host = host_name(host_dir);
        let mut walk = Walk::new(&host, trust);
        for_each_piece(host_dir, |file, line, piece| {
            walk.step(file, line, piece).inspect(|text| see(&host, text));
        })?;
        reports.push(walk.finish(host_dir));
    }
    let absent = expected.difference(&present);
    reports.extend(absent.map(|host| Walk::new(host, trust).finish(&dir.join(host))));

    let now = trust.now.or_else(|| reports.iter().filter_map(|report| report.last_time).max());
    for report in reports.iter_mut().filter(|it| !trust.keys.is_retired(&it.end.host)) {
        if let Some(((since, now), most)) = report.last_time.zip(now).zip(trust.silent_after)
            && now.duration_since(since) > most
        {
            let (record, file) = (report.end.records, dir.join(&report.end.host));
            report.add(Finding { record, fault: Fault::Silent { since }, file, line: 0 });
        }
    }
    Ok(reports)
}
