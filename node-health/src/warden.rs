//! Looks after the firewall while jobs have rules in it. It has its own thread, as it runs nft.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;
use std::{fs, io, thread};

use sguard_audit::{Action, Outcome, Spool};
use sguard_host::daemon::Alarm;
use sguard_host::firewall::{self, Firewall, Presence};
use sguard_host::job_record::JobRecord;
use sguard_slurm::{Node, Run};

/// Also the least time between two records of one job's denials.
const PERIOD: Duration = Duration::from_secs(2);

pub fn start(node: Node) -> io::Result<()> {
    let watch = move || {
        let mut warden =
            Warden { node, recorded: BTreeMap::new(), deserted: Vec::new(), is_broken: false };
        let mut alarm = Alarm::new("watching the firewall");
        loop {
            thread::sleep(PERIOD);
            alarm.check(warden.round());
        }
    };
    thread::Builder::new().name("firewall".into()).spawn(watch).map(drop)
}

struct Warden {
    node: Node,
    /// How many of each run's denied destinations are in the audit log.
    recorded: BTreeMap<Run, usize>,
    /// The runs that had no step in the last round.
    deserted: Vec<Run>,
    /// The last try to put the rules back failed, and that is on record.
    is_broken: bool,
}

impl Warden {
    fn round(&mut self) -> io::Result<()> {
        let runs = firewall::list()?;
        self.recorded.retain(|run, _| runs.contains(run));
        if runs.is_empty() {
            return Ok(());
        }
        self.check_table()?;
        // One round is normal, between the prolog and the first step.
        let before = std::mem::take(&mut self.deserted);
        self.deserted = runs.into_iter().filter(|&run| !Presence::is_held(run)).collect();
        let suspects = Vec::from_iter(before.into_iter().filter(|run| self.deserted.contains(run)));
        if suspects.is_empty() { Ok(()) } else { self.remove_lost(&suspects) }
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

    /// A crash of slurmd or slurmctld can lose the epilog.
    fn remove_lost(&self, suspects: &[Run]) -> io::Result<()> {
        let on_node = self.node.jobs().map_err(io::Error::other)?;
        let mut firewall = Firewall::lock()?;
        for &run in suspects.iter().filter(|run| !on_node.contains(&run.job)) {
            // Tasks can outlive their slurmstepd.
            if firewall.jobs.get(&run).is_some_and(|allowed| !has_processes(allowed.uid)) {
                firewall.retire(run, JobRecord::of(run)?.as_ref())?;
            }
        }
        Ok(())
    }
}

fn has_processes(uid: u32) -> bool {
    let is_live = |process: fs::DirEntry| {
        process.metadata().is_ok_and(|it| it.uid() == uid)
            && process.path().join("exe").read_link().is_ok()
    };
    fs::read_dir("/proc").map_or(true, |all| all.flatten().any(is_live))
}
