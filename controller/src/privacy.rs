//! Tells the plugin if slurmdbd shows users each other's jobs, which it cannot ask itself.

use std::io;
use std::time::{Duration, Instant};

use anyhow::Result;
use sguard_daemon::bell::Bell;
use sguard_daemon::{Alarm, repeat};
use sguard_policy_file::snapshot::note_slurmdbd_hides_jobs;
use sguard_slurm_config::SlurmConf;

const PERIOD: Duration = Duration::from_secs(30);
/// Sensitive jobs can be refused meanwhile, so a quick remedy has to show soon.
const FIRST_RETRY: Duration = Duration::from_secs(1);

pub fn start(conf: &SlurmConf) -> io::Result<()> {
    let mut alarm = Alarm::new("asking slurmdbd for its settings");
    if !conf.has_accounting() {
        // With nobody to wait for, the answer is there before the first job.
        alarm.check(pass_on());
    }
    let slurmdbd = SlurmConf::read(&conf.beside("slurmdbd.conf")).unwrap_or_default();
    let bell = Bell::default().on(slurmdbd.slurmdbd_pid_file());
    let (mut last, mut pause, mut due) = (None, Duration::ZERO, Instant::now());
    repeat("privacy", bell, move || {
        let has_rung = Instant::now() < due;
        let answer = alarm.check(pass_on());
        pause = next_pause(answer, (answer == last && !has_rung).then_some(pause));
        (last, due) = (answer, Instant::now() + pause);
        pause
    })
}

/// `in_vain` is the last pause, if nothing has changed in it.
fn next_pause(hides_jobs: Option<bool>, in_vain: Option<Duration>) -> Duration {
    match hides_jobs {
        Some(true) => PERIOD,
        _ => (2 * in_vain.unwrap_or_default()).clamp(FIRST_RETRY, PERIOD),
    }
}

/// Whether jobs are hidden.
fn pass_on() -> Result<bool> {
    let hides_jobs = !SlurmConf::here()?.has_accounting() || sguard_slurm::slurmdbd_hides_jobs()?;
    note_slurmdbd_hides_jobs(hides_jobs)?;
    Ok(hides_jobs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slurmdbd_that_stays_down_is_asked_less_and_less_often() {
        let next = |&pause: &Duration| Some(next_pause(None, Some(pause)));
        let pauses = std::iter::successors(Some(next_pause(None, None)), next);
        assert_eq!(Vec::from_iter(pauses.take(7).map(|it| it.as_secs())), [1, 2, 4, 8, 16, 30, 30]);
    }
}
