//! Tells the plugin whether slurmdbd hides users' jobs from each other. The plugin cannot ask.

use std::time::{Duration, Instant};

use anyhow::Result;
use sguard_daemon::task::repeat;
use sguard_daemon::{FailureLog, Wakeup};
use sguard_policy_file::snapshot::note_slurmdbd_hides_jobs;
use sguard_slurm_config::SlurmConf;

const PERIOD: Duration = Duration::from_secs(30);
/// Short, because sensitive jobs can be refused until slurmdbd is seen to hide jobs.
const FIRST_RETRY: Duration = Duration::from_secs(1);

/// Returns the task, which repeats the question.
pub fn prepare(conf: &SlurmConf) -> impl FnOnce() + use<> {
    let mut failures = FailureLog::new("asking slurmdbd for its settings");
    if !conf.has_accounting() {
        // There is no slurmdbd to wait for, so the answer can be stored before the first job.
        failures.check(ask_and_store());
    }
    let slurmdbd = SlurmConf::read(&conf.beside("slurmdbd.conf")).unwrap_or_default();
    // The pid file changes when slurmdbd restarts, perhaps with new settings.
    let wakeup = Wakeup::default().on(slurmdbd.slurmdbd_pid_file());
    let (mut last, mut pause, mut due) = (None, Duration::ZERO, Instant::now());
    move || {
        repeat(&wakeup, || {
            let is_woken = Instant::now() < due;
            let answer = failures.check(ask_and_store());
            pause = next_pause(answer, (answer == last && !is_woken).then_some(pause));
            (last, due) = (answer, Instant::now() + pause);
            pause
        })
    }
}

/// Backs off while jobs are not known to be hidden. `last_pause` is `None` after any change.
fn next_pause(hides_jobs: Option<bool>, last_pause: Option<Duration>) -> Duration {
    match hides_jobs {
        Some(true) => PERIOD,
        _ => (2 * last_pause.unwrap_or_default()).clamp(FIRST_RETRY, PERIOD),
    }
}

/// Returns whether jobs are hidden.
fn ask_and_store() -> Result<bool> {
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
