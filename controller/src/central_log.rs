//! Watches the central copy of the audit log: verifies it repeatedly, remembers where each host's
//! chain ended, deletes the files that are past their retention, and notes when records arrive.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use sguard_audit::event::Checkpoint;
use sguard_audit::{Event, Outcome, Record, Spool};
use sguard_audit_chain::local::{Anchors, enrolled_keys};
use sguard_audit_chain::{Fault, HostReport, Trust, hosts, last_written, verify};
use sguard_daemon::task::repeat;
use sguard_daemon::{FailureLog, Wakeup};
use sguard_policy::AuditSettings;
use sguard_state::files::Replace;
use sguard_state::paths::{self, ANCHORS_FILE, CENTRAL_DIR};
use sguard_sys::fs::if_present;
use sguard_types::text::counted;

use crate::shared::{CentralLog, Shared};

const SHORTEST_PAUSE: Duration = Duration::from_secs(60);
/// The pause is this many times as long as a verification, which so takes 2% of a core at most.
const PAUSE_FACTOR: u32 = 50;
const ARRIVALS_PERIOD: Duration = Duration::from_secs(15);

pub fn verify_and_expire(shared: &Shared) {
    let mut failures = FailureLog::new("verifying the central audit log");
    repeat(&Wakeup::default().on(paths::enrolled_keys()), || {
        let (settings, started) = (shared.common.audit_settings(), Instant::now());
        if let Some(verified) = failures.check(round(&settings)) {
            shared.central_log.send_replace(verified);
            shared.log_verified.wake();
        }
        shared.is_verify_failing.send_replace(failures.is_failing());
        let shortest = SHORTEST_PAUSE.min(settings.heartbeat().unsigned_abs());
        shortest.max(PAUSE_FACTOR * started.elapsed())
    });
}

/// A task of its own, because the pause between two verifications of a long log can be hours.
pub fn follow_arrivals(shared: &Shared) {
    repeat(&shared.log_verified, || {
        let hosts = shared.central_log.borrow().hosts.clone();
        let arrived = |host: &str| last_written(&Path::new(CENTRAL_DIR).join(host));
        shared.arrivals.send_replace(hosts.iter().map(|it| (it.clone(), arrived(it))).collect());
        ARRIVALS_PERIOD.min(shared.common.audit_settings().heartbeat().unsigned_abs() / 2)
    });
}

fn round(settings: &AuditSettings) -> io::Result<CentralLog> {
    let (dir, file) = (Path::new(CENTRAL_DIR), Path::new(ANCHORS_FILE));
    let anchors = Anchors::read(file)?.unwrap_or_default().hosts;
    // Nothing has arrived yet.
    if anchors.is_empty() && if_present(hosts(dir))?.is_none_or(|it| it.is_empty()) {
        return Ok(CentralLog::default());
    }
    let keys = enrolled_keys()?;
    // When an admin removes a host's keys, its anchor is dropped too.
    let anchors = anchors.into_iter().filter(|it| keys.of(&it.host).next().is_some()).collect();
    let trust = Trust { keys, anchors, ..Trust::default() };
    let reports = verify(dir, &trust)?;

    let mut ends = BTreeMap::from_iter(trust.anchors.iter().map(|it| (&it.host, it)));
    ends.extend(reports.iter().filter(|it| is_fit_to_anchor(it)).map(|it| (&it.end.host, &it.end)));
    let hosts = Vec::from_iter(ends.into_values().cloned());
    // Delete first: a full disk would have no room for the anchors.
    for (report, retention) in reports.iter().filter_map(|it| Some((it, settings.retention()?))) {
        record_expiry(report, report.expire(dir, retention, Timestamp::now())?)?;
    }
    if hosts != trust.anchors {
        let anchors = Anchors { version: sguard_state::format::ANCHORS.newest, hosts };
        Replace::DURABLE.write(file, &serde_json::to_vec(&anchors)?)?;
    }
    // A loss stays in the log and has its own alert. Here it would hide later tampering.
    let count = |it: &HostReport| {
        it.findings.iter().filter(|it| !it.is_counted_loss()).count() as u64 + it.findings_left_out
    };
    let hosts = reports.iter().map(|report| report.end.host.clone());
    Ok(CentralLog {
        findings: reports.iter().map(|it| (it.end.host.clone(), count(it))).collect(),
        hosts: hosts.filter(|host| !trust.keys.is_retired(host)).collect(),
    })
}

/// The end of a cut or forged chain must not replace the anchor that reveals the tampering.
fn is_fit_to_anchor(report: &HostReport) -> bool {
    use Fault::{Cut, Differs, Forged, NoRecords, NotEnrolled};
    let mut faults = report.findings.iter().map(|finding| finding.fault);
    report.findings_left_out == 0
        && report.end.records > 0
        && !faults
            .any(|it| matches!(it, Cut { .. } | Differs | Forged { .. } | NoRecords | NotEnrolled))
}

fn record_expiry(report: &HostReport, deleted: Vec<sguard_audit_chain::Segment>) -> io::Result<()> {
    let Some(last) = deleted.last() else { return Ok(()) };
    let host = &report.end.host;
    let files = counted(deleted.len(), "file");
    let message = format!("deleted {files} of {host} after the retention period, up to {last}");
    let event = Checkpoint::FilesDeleted { node: host.clone(), deleted_through: last.0 };
    let record = Record::new(Event::Checkpoint(Some(event)), Outcome::Success, message)?;
    Spool::of_root().append_and_sync(&record)
}
