//! Tells the controller which requirements the node meets, and compares its parts with their baseline.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use sguard_host::bell::Bell;
use sguard_host::daemon::{Alarm, repeat};
use sguard_slurm::SlurmConf;
use sguard_trust::inventory::{self, Baseline, Reading};
use sguard_trust::posture::Posture;
use sguard_trust::{Gpus, read_gpus};
use sguard_watch::{Watch, seconds};

/// What is looked at here seldom changes without a reboot.
const POLLS_PER_LOOK: u32 = 12;
/// From all nodes together, while nothing changes.
const QUESTIONS_PER_SECOND: usize = 5;

/// How many parts differ from the baseline.
pub static CHANGES: AtomicUsize = AtomicUsize::new(0);

struct Looker {
    watch: Arc<Watch>,
    /// When, under which policy, and with which GPUs answering.
    looked: Option<(Instant, (Option<String>, Vec<String>))>,
    /// What slurmctld was last seen to have. An admin can overwrite it.
    told: Option<(Instant, Posture)>,
}

pub fn start(watch: Arc<Watch>) -> io::Result<()> {
    let mut looker = Looker { watch, looked: None, told: None };
    let (mut telling, mut comparing) =
        (Alarm::new("reporting the node's posture"), Alarm::new("comparing the inventory"));
    repeat("identity", Bell::default().on(inventory::FILE), move || {
        let pause = seconds(looker.watch.site().health.poll_seconds);
        if let Some(gpus) = looker.look_if_due(pause, telling.is_raised()) {
            telling.check(looker.tell(&gpus));
            comparing.check(looker.compare(&gpus));
        }
        let known = Baseline::read().map_or(1, |it| it.map_or(0, |it| it.changes.len()));
        CHANGES.store(known, Ordering::Relaxed);
        pause
    })
}

impl Looker {
    fn look_if_due(&mut self, poll: Duration, has_failed: bool) -> Option<Gpus> {
        let (site, node) = (self.watch.site(), &self.watch.node);
        let wanted = site.policy.as_ref().map(|it| it.requirements()).unwrap_or_default();
        let has_baseline = Path::new(inventory::FILE).exists();
        let has_told = self.told.as_ref().is_some_and(|(_, it)| *it != Posture::default());
        let (polls, answering) = {
            let state = self.watch.state();
            (state.polls, Vec::from_iter(state.gpus.iter().map(|gpu| gpu.uuid.clone())))
        };
        // Each further process would hang in the driver too.
        let is_silent = polls > 0 && answering.is_empty() && site.expected_gpus.is_some();
        let inputs = (site.policy.as_ref().map(|it| it.digest.clone()), answering);
        let is_fresh =
            |(at, before): &(Instant, _)| *before == inputs && at.elapsed() < POLLS_PER_LOOK * poll;
        if wanted.is_empty() && !has_baseline && !has_told
            || !has_failed && self.looked.as_ref().is_some_and(is_fresh)
        {
            return None;
        }
        self.looked = Some((Instant::now(), inputs));
        Some(match has_baseline || wanted.iter().any(|it| it.is_about_gpus()) {
            false => Ok(None),
            true if is_silent => Err("the driver does not answer".into()),
            true => read_gpus(node, &SlurmConf::here().unwrap_or_default(), &site.health),
        })
    }

    fn tell(&mut self, gpus: &Gpus) -> io::Result<()> {
        let site = self.watch.site();
        let Some(policy) = &site.policy else { return Ok(()) };
        let posture = Posture::under(policy, || gpus.clone());
        let rest = Duration::from_secs((site.nodes / QUESTIONS_PER_SECOND) as u64);
        // The prolog reports too, so a node that has recovered cannot go by what it said last.
        let is_known = self.told.as_ref().map_or(posture == Posture::default(), |(at, told)| {
            *told == posture && at.elapsed() < rest
        });
        if !is_known {
            posture.report(&self.watch.node)?;
            self.told = Some((Instant::now(), posture));
        }
        Ok(())
    }

    fn compare(&self, gpus: &Gpus) -> io::Result<()> {
        if !Path::new(inventory::FILE).exists() {
            return Ok(());
        }
        let _lock = Baseline::lock()?;
        // One that is newer than the reading has nothing to learn from it.
        let read_at = self.looked.as_ref().map(|(at, _)| jiff::Timestamp::now() - at.elapsed());
        let baseline = Baseline::read()?.filter(|it| {
            read_at.is_none_or(|at| !(at..jiff::Timestamp::now()).contains(&it.recorded_at))
        });
        baseline.map_or(Ok(()), |mut it| it.follow(&Reading::take(gpus), &self.watch.node))
    }
}
