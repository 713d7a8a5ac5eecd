//! Reports which node requirements the node meets (its posture), and compares the node's parts
//! with its inventory baseline.

use std::io;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use sguard_attest::inventory::{Baseline, Reading};
use sguard_attest::posture::Posture;
use sguard_attest::{Gpus, read_gpus};
use sguard_daemon::task::repeat;
use sguard_daemon::{FailureLog, IDLE};
use sguard_monitor::{Monitor, seconds};
use sguard_slurm_config::SlurmConf;
use sguard_state::paths;

use crate::shared::Shared;

/// The posture and the parts seldom change without a reboot, so they are read less often than GPUs.
const POLLS_PER_INSPECTION: u32 = 12;
/// The load on slurmctld from all nodes together, while nothing changes.
const REPORTS_PER_SECOND: usize = 5;

struct Inspector<'m> {
    monitor: &'m Monitor,
    last: Option<Inspection>,
    /// The posture last reported, and when. It is repeated, as an admin or the prolog can change it.
    reported: Option<(Instant, Posture)>,
}

struct Inspection {
    at: (Instant, Timestamp),
    /// The policy's digest and the UUIDs of the GPUs that answer. A change calls for a new inspection.
    inputs: (Option<String>, Vec<String>),
    gpus: Gpus,
}

pub fn report(shared: &Shared) {
    let mut inspector = Inspector { monitor: &shared.monitor, last: None, reported: None };
    let mut reporting = FailureLog::new("reporting the node's posture");
    let mut comparing = FailureLog::new("comparing the inventory");
    repeat(&shared.wakeups.posture.clone().on(paths::INVENTORY), || {
        let poll = seconds(shared.monitor.config().health.poll_seconds);
        let is_needed = inspector.is_needed();
        let is_new = is_needed && inspector.inspect_if_due(poll);
        if is_new || reporting.is_failing() {
            reporting.check(inspector.report());
        }
        if is_new {
            comparing.check(inspector.compare());
        }
        let changes = Baseline::read().map_or(1, |it| it.map_or(0, |it| it.changes.len()));
        shared.inventory_changes.store(changes, Ordering::Relaxed);
        if is_needed || reporting.is_failing() { poll } else { IDLE }
    });
}

impl Inspector<'_> {
    /// False if no class has requirements, there is no baseline, and no report needs withdrawing.
    fn is_needed(&self) -> bool {
        self.monitor.config().policy.as_ref().is_some_and(|it| !it.requirements().is_empty())
            || Path::new(paths::INVENTORY).exists()
            || self.reported.as_ref().is_some_and(|(_, it)| *it != Posture::default())
    }

    fn inspect_if_due(&mut self, poll: Duration) -> bool {
        let (node, config) = (&self.monitor.node, self.monitor.config());
        let wanted = config.policy.as_ref().map(|it| it.requirements()).unwrap_or_default();
        let has_baseline = Path::new(paths::INVENTORY).exists();
        let (polls, answering) = {
            let state = self.monitor.state();
            (state.polls, Vec::from_iter(state.gpus.iter().map(|gpu| gpu.uuid.clone())))
        };
        let is_silent = polls > 0 && answering.is_empty() && config.expected_gpus.is_some();
        let inputs = (config.policy.as_ref().map(|it| it.digest.clone()), answering);
        let max_age = POLLS_PER_INSPECTION * poll;
        if self.last.as_ref().is_some_and(|it| it.inputs == inputs && it.at.0.elapsed() < max_age) {
            return false;
        }
        let at = (Instant::now(), Timestamp::now());
        let gpus = match has_baseline || wanted.iter().any(|it| it.is_about_gpus()) {
            false => Err("nothing asks about them".into()),
            // A further child process would hang in the driver too.
            true if is_silent => Err("the driver does not answer".into()),
            true => read_gpus(node, &SlurmConf::here().unwrap_or_default(), &config.health),
        };
        self.last = Some(Inspection { at, inputs, gpus });
        true
    }

    fn report(&mut self) -> anyhow::Result<()> {
        let config = self.monitor.config();
        let (Some(policy), Some(inspection)) = (&config.policy, &self.last) else { return Ok(()) };
        let posture = Posture::under(policy, || inspection.gpus.clone());
        let interval = Duration::from_secs((config.nodes / REPORTS_PER_SECOND) as u64);
        let is_known = match &self.reported {
            Some((at, reported)) => *reported == posture && at.elapsed() < interval,
            None => posture == Posture::default(),
        };
        if !is_known {
            posture.report(&self.monitor.node)?;
            self.reported = Some((Instant::now(), posture));
        }
        Ok(())
    }

    fn compare(&self) -> io::Result<()> {
        let has_baseline = Path::new(paths::INVENTORY).exists();
        let Some(inspection) = self.last.as_ref().filter(|_| has_baseline) else { return Ok(()) };
        let _lock = Baseline::lock()?;
        match Baseline::read()? {
            // A baseline that was recorded after the inspection must not be compared with it.
            Some(mut it) if !(inspection.at.1..Timestamp::now()).contains(&it.recorded_at) => {
                it.follow(&Reading::take(&inspection.gpus), &self.monitor.node)
            }
            _ => Ok(()),
        }
    }
}
