//! Looks after the firewall while jobs or a quarantine have rules in it. It has its own thread, as it runs nft.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use sguard_audit::{Action, Outcome, Spool};
use sguard_host::bell::Bell;
use sguard_host::daemon::{Alarm, IDLE, repeat};
use sguard_host::firewall::{self, Firewall};
use sguard_host::job_record::JobRecord;
use sguard_host::quarantine;
use sguard_slurm::Run;

/// Also the least time between two records of one job's denials.
const PERIOD: Duration = Duration::from_secs(2);

pub fn start() -> io::Result<()> {
    let mut warden = Warden { recorded: BTreeMap::new(), is_broken: false };
    let (mut alarm, mut last) = (Alarm::new("watching the firewall"), None);
    repeat("firewall", Bell::default().on(firewall::DIR).on(quarantine::MARK), move || {
        if firewall::list().is_ok_and(|runs| runs.is_empty()) && !quarantine::is_on() {
            last = None;
            return IDLE;
        }
        // Each step of a job rings the bell.
        let rest = PERIOD.saturating_sub(last.get_or_insert_with(Instant::now).elapsed());
        if !rest.is_zero() {
            return rest;
        }
        alarm.check(warden.round());
        last = Some(Instant::now());
        PERIOD
    })
}

struct Warden {
    /// How many of each run's denied destinations are in the audit log.
    recorded: BTreeMap<Run, usize>,
    /// The last try to put the rules back failed, and that is on record.
    is_broken: bool,
}

impl Warden {
    fn round(&mut self) -> io::Result<()> {
        quarantine::keep_cut_off()?;
        let runs = firewall::list()?;
        self.recorded.retain(|run, _| runs.contains(run));
        if runs.is_empty() { Ok(()) } else { self.check_table() }
    }

    fn check_table(&mut self) -> io::Result<()> {
        let firewall = Firewall::lock()?;
        let records = firewall.jobs.keys().filter_map(|&run| JobRecord::of(run).ok().flatten());
        if firewall.jobs.is_empty() {
            return Ok(());
        }
        let Some(listing) = firewall.listing() else {
            return self.restore(&firewall, records);
        };
        for job in records {
            let denials = listing.denials(job.run);
            sguard_host::audit::counts::see_denied(job.run, denials.packets);
            if denials.destinations.len() > self.recorded.get(&job.run).copied().unwrap_or(0) {
                denials.record(&job, false)?;
            }
            self.recorded.insert(job.run, denials.destinations.len());
        }
        Ok(())
    }

    /// A reload of the site's own firewall often begins with `flush ruleset`.
    fn restore(
        &mut self,
        firewall: &Firewall,
        jobs: impl Iterator<Item = JobRecord>,
    ) -> io::Result<()> {
        let restored = firewall.restore();
        self.recorded.clear();
        if std::mem::replace(&mut self.is_broken, restored.is_err()) && restored.is_err() {
            return restored;
        }
        let fate = if restored.is_ok() { "have been put back" } else { "cannot be put back" };
        for job in jobs {
            let message = format!("its firewall rules were removed while it ran, and {fate}");
            tracing::warn!("job {}: {message}", job.run.job);
            Spool::of_root().append(&job.audit_record(
                Action::Deny,
                Outcome::Failure,
                message,
            )?)?;
        }
        restored
    }
}
