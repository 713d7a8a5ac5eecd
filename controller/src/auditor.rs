//! Keeps an eye on the central copy of the audit log: verifies it again and again, remembers where
//! each chain ended, and deletes the files that are past their retention.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::json;
use sguard_audit::{Action, Outcome, Record, Spool};
use sguard_audit_chain::local::{Anchors, enrolled_keys};
use sguard_audit_chain::{Fault, HostReport, Trust, verify};
use sguard_daemon::bell::Bell;
use sguard_daemon::{Alarm, repeat};
use sguard_policy::AuditSettings;
use sguard_state::files::Replace;
use sguard_state::paths::{self, ANCHORS_FILE, CENTRAL_DIR};
use sguard_sys::fs::if_present;
use sguard_sys::thread::locked;

use crate::fleet::View;

const SHORTEST_PAUSE: Duration = Duration::from_secs(60);
/// However long the log, verifying takes a fiftieth of a core.
const REST: u32 = 50;

#[derive(Default)]
pub struct Audited {
    /// By host.
    pub findings: BTreeMap<String, u64>,
    /// Those that should be heard from.
    pub hosts: Vec<String>,
    pub has_failed: bool,
}

pub fn start(view: Arc<Mutex<View>>) -> io::Result<()> {
    let mut alarm = Alarm::new("verifying the central audit log");
    repeat("auditor", Bell::default().on(paths::enrolled_keys()), move || {
        let settings = locked(&view).policy.as_ref().map(|it| it.audit).unwrap_or_default();
        let started = Instant::now();
        match alarm.check(round(&settings)) {
            Some(audited) => locked(&view).audited = audited,
            None => locked(&view).audited.has_failed = true,
        }
        SHORTEST_PAUSE.min(settings.heartbeat().unsigned_abs()).max(REST * started.elapsed())
    })
}

fn round(settings: &AuditSettings) -> io::Result<Audited> {
    let (dir, file) = (Path::new(CENTRAL_DIR), Path::new(ANCHORS_FILE));
    let anchors = Anchors::read(file)?.unwrap_or_default().hosts;
    // Nothing has arrived yet.
    if anchors.is_empty()
        && if_present(sguard_audit_chain::hosts(dir))?.is_none_or(|it| it.is_empty())
    {
        return Ok(Audited::default());
    }
    let keys = enrolled_keys()?;
    // An admin forgets a host by taking its keys out.
    let anchors = anchors.into_iter().filter(|it| keys.of(&it.host).next().is_some()).collect();
    let trust = Trust { keys, anchors, ..Trust::default() };
    let reports = verify(dir, &trust)?;

    let mut ends = BTreeMap::from_iter(trust.anchors.iter().map(|it| (&it.host, it)));
    ends.extend(reports.iter().filter(|it| is_fit_to_anchor(it)).map(|it| (&it.end.host, &it.end)));
    let hosts = Vec::from_iter(ends.into_values().cloned());
    // Before the anchors, for which a full disk has no room.
    for (report, retention) in reports.iter().filter_map(|it| Some((it, settings.retention()?))) {
        record_expiry(report, report.expire(dir, retention, Timestamp::now())?)?;
    }
    if hosts != trust.anchors {
        let text = serde_json::to_vec(&Anchors { version: Anchors::VERSION, hosts })?;
        Replace { durable: true, owner: None }.write(file, &text)?;
    }
    let count = |it: &HostReport| it.findings.len() as u64 + it.findings_left_out;
    let hosts = reports.iter().map(|report| report.end.host.clone());
    Ok(Audited {
        findings: reports.iter().map(|it| (it.end.host.clone(), count(it))).collect(),
        hosts: hosts.filter(|host| !trust.keys.is_retired(host)).collect(),
        has_failed: false,
    })
}

/// An end that is cut or forged must not take the place of the one that shows it.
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
    let message = format!(
        "{} file(s) of {host} are past their retention and deleted, up to {last}",
        deleted.len()
    );
    let mut record = Record::new(Action::Checkpoint, Outcome::Success, message)?;
    record.details = Some(json!({ "node": host, "deleted_through": last }));
    Spool::of_root().append_durably(&record)
}
