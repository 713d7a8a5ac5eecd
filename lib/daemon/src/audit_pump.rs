//! The thread in each daemon that chains the host's audit records and forwards them.

use std::io;
use std::path::Path;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use sguard_audit_chain::local::{own_chain, upkeep};
use sguard_audit_chain::{Outbox, Progress, Rotate, SYSLOG_QUEUE_DIRS};
use sguard_policy::{AuditSettings, Policy};
use sguard_state::paths::{SIEM_DIR, SIEM_SOCKET, SPOOL_DIR, SYSLOG_SOCKET};
use sguard_sys::thread::locked;

use crate::bell::Bell;
use crate::{Alarm, IDLE, audit_metrics, repeat};

const RETRY: Duration = Duration::from_millis(250);
/// Until then, the next record is likely to do what a flush does.
const FLUSH_AFTER: Duration = Duration::from_secs(2);

static SETTINGS: Mutex<AuditSettings> = Mutex::new(AuditSettings::DEFAULT);
/// Its own changes to the spool ring too, which costs one empty round.
static BELL: LazyLock<Bell> = LazyLock::new(|| Bell::default().on(SPOOL_DIR).on(SYSLOG_SOCKET));

pub fn follow(policy: Option<&Policy>) {
    let settings = policy.map(|policy| policy.audit).unwrap_or_default();
    if std::mem::replace(&mut *locked(&SETTINGS), settings) != settings {
        BELL.ring();
    }
}

/// Runs until the process ends, which it may at any moment without loss.
pub fn start() -> io::Result<()> {
    let chain = own_chain()?;
    let mut chaining = Alarm::new("chaining audit records");
    let mut forwarding = Alarm::new("forwarding audit records to rsyslog");
    let (mut progress, mut unflushed_since) = (Progress::default(), None);
    repeat("audit", BELL.clone(), move || {
        let upkeep = upkeep(&locked(&SETTINGS));
        let chained = chaining.check(chain.open(Timestamp::now()).and_then(|mut open| {
            open.collect(Path::new(SPOOL_DIR), audit_metrics::see)?;
            open.keep_up(upkeep, Rotate::IfDue)
        }));
        let forwarded = forwarding
            .check(chain.forward(Path::new(SYSLOG_SOCKET), &SYSLOG_QUEUE_DIRS.map(Path::new)));
        audit_metrics::set_working([chained.is_some(), forwarded.is_some()]);
        let now_at = chain.progress();
        if std::mem::replace(&mut progress, now_at) != now_at {
            unflushed_since = Some(Instant::now());
        }
        unflushed_since.take_if(|since| {
            since.elapsed() >= FLUSH_AFTER
                && forwarded.is_some()
                && sguard_audit_chain::flush(Path::new(SYSLOG_SOCKET)).is_ok()
        });
        let idle = if unflushed_since.is_some() { FLUSH_AFTER } else { IDLE };
        match chained.and(forwarded) {
            Some(true) => idle.min(upkeep.heartbeat.unsigned_abs() / 2),
            Some(false) => Duration::ZERO,
            None => RETRY,
        }
    })
}

/// On a controller: passes on what is gathered for a SIEM, if the site has one.
pub fn start_for_siem() -> io::Result<()> {
    let mut alarm = Alarm::new("forwarding audit records for the SIEM to rsyslog");
    repeat("siem", Bell::default().on(SIEM_DIR).on(SIEM_SOCKET), move || {
        let (outbox, queue_dirs) = (Outbox(Path::new(SIEM_DIR)), SYSLOG_QUEUE_DIRS.map(Path::new));
        let forwarded = alarm.check(outbox.forward(Path::new(SIEM_SOCKET), &queue_dirs));
        audit_metrics::set_siem_working(forwarded.is_some());
        match forwarded {
            Some(true) => IDLE,
            Some(false) => Duration::ZERO,
            None => RETRY,
        }
    })
}
