//! The tasks that chain the host's audit records and forward them to rsyslog. They lose no record
//! when the daemon is killed.

use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use sguard_audit::MemorySpool;
use sguard_audit_chain::{Chain, Outbox, Progress, Rotate, SYSLOG_QUEUE_DIRS, flush};
use sguard_state::paths::{SIEM_DIR, SIEM_SOCKET, SPOOL_DIR, SYSLOG_SOCKET};

use crate::task::repeat;
use crate::{Common, FailureLog, IDLE, Wakeup};

const RETRY: Duration = Duration::from_millis(250);
/// How long after the last record rsyslog is flushed. A further record has the effect of a flush.
const FLUSH_AFTER: Duration = Duration::from_secs(2);

pub fn chain_and_forward(common: &Common, chain: &Chain) {
    let (metrics, memory) = (&common.audit_metrics, MemorySpool::of_host());
    // Each round takes the spool's files away, so the next record comes in a new file. The task's
    // own changes to the spool wake it too, which costs one empty round.
    let wakeup = common.audit_wakeup.clone().ignoring_writes().on(SPOOL_DIR).on(SYSLOG_SOCKET);
    let wakeup = wakeup.on(memory.dir());
    let mut guarding = FailureLog::new("counting the audit records in memory");
    let mut chaining = FailureLog::new("chaining audit records");
    let mut forwarding = FailureLog::new("forwarding audit records to rsyslog");
    let (socket, queue_dirs) = (Path::new(SYSLOG_SOCKET), SYSLOG_QUEUE_DIRS.map(Path::new));
    let (mut progress, mut unflushed_since) = (Progress::default(), None);
    repeat(&wakeup, || {
        let settings = common.audit_settings();
        let chained = chaining.check(chain.open(Timestamp::now()).and_then(|mut open| {
            open.collect_with_memory(Path::new(SPOOL_DIR), &memory, |record| {
                metrics.count_record(record)
            })?;
            open.keep_up(&settings, Rotate::IfDue)
        }));
        let guarded = guarding.check(chain.guard_against_reboot(&memory));
        let on_disk = chain.noted_at_risk().ok().flatten();
        common.at_risk_on_disk.store(on_disk.unwrap_or(0), Ordering::Relaxed);
        let forwarded = forwarding.check(chain.forward(socket, &queue_dirs));
        metrics.update(|it| it.is_chain_failing = chained.and(guarded).is_none());
        metrics.update(|it| it.is_forward_failing = forwarded.is_none());
        let now_at = chain.progress();
        if std::mem::replace(&mut progress, now_at) != now_at {
            unflushed_since = Some(Instant::now());
        }
        unflushed_since.take_if(|since| {
            since.elapsed() >= FLUSH_AFTER && forwarded.is_some() && flush(socket).is_ok()
        });
        let idle = if unflushed_since.is_some() { FLUSH_AFTER } else { IDLE };
        match chained.and(forwarded) {
            Some(true) => idle.min(settings.heartbeat().unsigned_abs() / 2),
            Some(false) => Duration::ZERO,
            None => RETRY,
        }
    });
}

/// On a controller: forwards the records that are gathered for a SIEM, if the site has one.
pub fn forward_to_siem(common: &Common) {
    let mut failures = FailureLog::new("forwarding audit records for the SIEM to rsyslog");
    repeat(&Wakeup::default().on(SIEM_DIR).on(SIEM_SOCKET), || {
        let (outbox, queue_dirs) = (Outbox(Path::new(SIEM_DIR)), SYSLOG_QUEUE_DIRS.map(Path::new));
        let forwarded = failures.check(outbox.forward(Path::new(SIEM_SOCKET), &queue_dirs));
        common.audit_metrics.update(|it| it.is_siem_failing = forwarded.is_none());
        match forwarded {
            Some(true) => IDLE,
            Some(false) => Duration::ZERO,
            None => RETRY,
        }
    });
}
