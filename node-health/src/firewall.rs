//! Records what jobs' firewalls have counted while they run, and keeps a quarantine's rules in place.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use sguard_daemon::audit_metrics::AuditMetrics;
use sguard_daemon::task::repeat;
use sguard_daemon::{FailureLog, IDLE, Wakeup};
use sguard_firewall::{Firewall, Usage};
use sguard_incident::quarantine;
use sguard_state::job_record::{JobRecord, Verdict};
use sguard_state::paths;
use sguard_types::Run;

/// The pause while any job has a firewall, and the least time between two records of its denials.
const PERIOD: Duration = Duration::from_secs(2);
/// A crashed node writes no final count of a job's traffic. So from this size on, the count is
/// recorded each time it doubles.
const FIRST_RECORDED_BYTES: u64 = 1 << 20;

pub fn record_counts(metrics: &AuditMetrics) {
    let mut recorded = BTreeMap::new();
    let (mut failures, mut last) = (FailureLog::new("watching the firewall"), None);
    repeat(&Wakeup::default().on(paths::FIREWALLS).on(paths::QUARANTINE_MARK), || {
        if sguard_firewall::list().is_ok_and(|runs| runs.is_empty()) && !quarantine::is_on() {
            last = None;
            return IDLE;
        }
        let rest = PERIOD.saturating_sub(last.get_or_insert_with(Instant::now).elapsed());
        if !rest.is_zero() {
            return rest;
        }
        failures.check(quarantine::keep_cut_off().and(record_all(&mut recorded, metrics)));
        last = Some(Instant::now());
        PERIOD
    });
}

/// What has been written to the audit log about one run.
#[derive(Default)]
struct Recorded {
    destinations: usize,
    usage: Usage,
}

fn record_all(recorded: &mut BTreeMap<Run, Recorded>, metrics: &AuditMetrics) -> io::Result<()> {
    let runs = sguard_firewall::list()?;
    recorded.retain(|run, _| runs.contains(run));
    for run in runs {
        let job = JobRecord::of(run).ok().flatten().filter(|it| it.verdict == Verdict::Admitted);
        // The epilog can remove the firewall at any moment, and then records its counts itself.
        let (Some(job), Ok(Some(firewall))) = (job, Firewall::open(run)) else { continue };
        let (denials, usage) = (firewall.denials()?, firewall.usage()?);
        metrics.count_denied(job.run, denials.packets);
        let recorded = recorded.entry(run).or_default();
        if denials.destinations.len() > recorded.destinations {
            sguard_confine::firewall_log::record_denials(&denials, &job, false)?;
            recorded.destinations = denials.destinations.len();
        }
        let total = |usage: Usage| usage.bytes + usage.slurm_bytes;
        let has_doubled = total(usage) >= (2 * total(recorded.usage)).max(FIRST_RECORDED_BYTES);
        if has_doubled || usage.is_cut != recorded.usage.is_cut {
            sguard_confine::firewall_log::record_usage(&usage, &job, false)?;
            recorded.usage = usage;
        }
    }
    Ok(())
}
