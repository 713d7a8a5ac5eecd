//! Tells the controller which requirements the node meets, and compares its parts with their baseline.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use sguard_attest::inventory::{Baseline, Reading};
use sguard_attest::posture::Posture;
use sguard_attest::{Gpus, read_gpus};
use sguard_daemon::bell::Bell;
use sguard_daemon::{Alarm, repeat};
use sguard_monitor::{Watch, seconds};
use sguard_slurm_config::SlurmConf;
use sguard_state::paths;

/// What is looked at here seldom changes without a reboot.
const POLLS_PER_LOOK: u32 = 12;
/// From all nodes together, while nothing changes.
const QUESTIONS_PER_SECOND: usize = 5;

/// How many parts differ from the baseline.
pub static CHANGES: AtomicUsize = AtomicUsize::new(0);

struct Looker {
    watch: Arc<Watch>,
    last: Option<Look>,
    /// What slurmctld was last seen to have. An admin or the prolog can overwrite it.
    told: Option<(Instant, Posture)>,
}

struct Look {
    at: (Instant, Timestamp),
    /// The policy's digest, and the GPUs that answer. A change of either calls for a new look.
    inputs: (Option<String>, Vec<String>),
    gpus: Gpus,
}

pub fn start(watch: Arc<Watch>) -> io::Result<()> {
    let mut looker = Looker { watch, last: None, told: None };
    let (mut telling, mut comparing) =
        (Alarm::new("reporting the node's posture"), Alarm::new("comparing the inventory"));
    repeat("identity", Bell::default().on(paths::INVENTORY), move || {
        let pause = seconds(looker.watch.site().health.poll_seconds);
        let is_new = looker.look_if_due(pause);
        if is_new || telling.is_raised() {
            telling.check(looker.tell());
        }
        if is_new {
            comparing.check(looker.compare());
        }
        let known = Baseline::read().map_or(1, |it| it.map_or(0, |it| it.changes.len()));
        CHANGES.store(known, Ordering::Relaxed);
        pause
    })
}

impl Looker {
    fn look_if_due(&mut self, poll: Duration) -> bool {
        let site = self.watch.site();
        let wanted = site.policy.as_ref().map(|it| it.requirements()).unwrap_or_default();
        let has_baseline = Path::new(paths::INVENTORY).exists();
        let has_told = self.told.as_ref().is_some_and(|(_, it)| *it != Posture::default());
        if wanted.is_empty() && !has_baseline && !has_told {
            return false;
        }
        let (polls, answering) = {
            let state = self.watch.state();
            (state.polls, Vec::from_iter(state.gpus.iter().map(|gpu| gpu.uuid.clone())))
        };
        let is_silent = polls > 0 && answering.is_empty() && site.expected_gpus.is_some();
        let inputs = (site.policy.as_ref().map(|it| it.digest.clone()), answering);
        let is_fresh = |it: &Look| it.inputs == inputs && it.at.0.elapsed() < POLLS_PER_LOOK * poll;
        if self.last.as_ref().is_some_and(is_fresh) {
            return false;
        }
        let at = (Instant::now(), Timestamp::now());
        let gpus = match has_baseline || wanted.iter().any(|it| it.is_about_gpus()) {
            false => Err("nothing asks about them".into()),
            // Each further process would hang in the driver too.
            true if is_silent => Err("the driver does not answer".into()),
            true => {
                read_gpus(&self.watch.node, &SlurmConf::here().unwrap_or_default(), &site.health)
            }
        };
        self.last = Some(Look { at, inputs, gpus });
        true
    }

    fn tell(&mut self) -> io::Result<()> {
        let site = self.watch.site();
        let Some((policy, look)) = site.policy.as_ref().zip(self.last.as_ref()) else {
            return Ok(());
        };
        let posture = Posture::under(policy, || look.gpus.clone());
        let rest = Duration::from_secs((site.nodes / QUESTIONS_PER_SECOND) as u64);
        let is_known = match &self.told {
            Some((at, told)) => *told == posture && at.elapsed() < rest,
            None => posture == Posture::default(),
        };
        if !is_known {
            posture.report(&self.watch.node)?;
            self.told = Some((Instant::now(), posture));
        }
        Ok(())
    }

    fn compare(&self) -> io::Result<()> {
        let Some(look) = self.last.as_ref().filter(|_| Path::new(paths::INVENTORY).exists()) else {
            return Ok(());
        };
        let _lock = Baseline::lock()?;
        let is_newer = |it: &Baseline| (look.at.1..Timestamp::now()).contains(&it.recorded_at);
        let baseline = Baseline::read()?.filter(|it| !is_newer(it));
        baseline.map_or(Ok(()), |mut it| it.follow(&Reading::take(&look.gpus), &self.watch.node))
    }
}
