//! The tasks that take readings. Each source has its own, so that a hung source stops no other.

use std::collections::BTreeSet;
use std::time::Duration;

use sguard_daemon::site_command::Runner;
use sguard_daemon::task::{blocking, repeat};
use sguard_daemon::{FailureLog, IDLE, Wakeup};
use sguard_health::Source;
use sguard_monitor::gpus::GpuProbe;
use sguard_monitor::host::HostProbe;
use sguard_monitor::kernel_log::{KernelLog, LOG};
use sguard_monitor::{Monitor, seconds};
use sguard_state::paths;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::shared::Shared;

/// The pause while a fault waits to be confirmed.
const CONFIRM_AFTER: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(5);

pub fn sample_gpus(shared: &Shared) {
    let (monitor, mut probe) = (&shared.monitor, GpuProbe::default());
    repeat(&shared.wakeups.gpus.clone().on(paths::GPUS_RELEASED), || {
        probe.sample(monitor);
        if monitor.state().has_jobs {
            shared.wakeups.gpu_jobs.wake();
        }
        pause(monitor, &[Source::Driver, Source::Gpus], 1)
    });
}

pub fn sample_host(monitor: &Monitor) {
    let mut probe = HostProbe::default();
    repeat(&Wakeup::default(), || {
        probe.sample(monitor);
        pause(monitor, &[Source::Host], 2)
    });
}

/// `polls` times `poll_seconds`, unless one of `sources` has a fault to confirm.
fn pause(monitor: &Monitor, sources: &[Source], polls: u32) -> Duration {
    let usual = seconds(polls * monitor.config().health.poll_seconds);
    if monitor.is_in_doubt(sources) { CONFIRM_AFTER } else { usual }
}

pub fn follow_kernel_log(monitor: &Monitor) {
    let file_changed = Wakeup::default().with_delay(Duration::ZERO).on(LOG);
    let mut failures = FailureLog::new("reading the kernel's log");
    repeat(&Wakeup::default(), || {
        if let Some(mut log) = failures.check(KernelLog::open(monitor)) {
            while failures.check(log.catch_up(monitor)).is_some() {
                if !log.wait_for_record() {
                    file_changed.wait(IDLE);
                }
            }
        }
        RETRY
    });
}

/// Keeps one task running for each of the site's checks (`[check.NAME]`).
pub async fn run_checks(shared: &'static Shared) {
    let mut edits = shared.common.subscribe_to_policy();
    let (mut tasks, mut running) = (JoinSet::new(), BTreeSet::new());
    loop {
        for name in shared.common.policy().iter().flat_map(|policy| policy.checks.keys()) {
            if running.insert(name.clone()) {
                tasks.spawn(run_while_listed(shared, name.clone()));
            }
        }
        tokio::select! {
            _ = edits.changed() => {}
            Some(Ok(name)) = tasks.join_next() => running.retain(|it| *it != name),
        }
    }
}

/// Returns `name` once the policy has dropped the check.
async fn run_while_listed(shared: &'static Shared, name: String) -> String {
    let (monitor, mut edits) = (&shared.monitor, shared.common.subscribe_to_policy());
    let listed = || shared.common.policy()?.checks.get(&name).cloned();
    let (mut runner, mut last_note) = (Runner::default(), None);
    while let Some(check) = listed() {
        let limit = seconds(check.timeout_seconds);
        let ran = runner.run(&check.command, &monitor.check_variables(), limit).await;
        let (name, observed) = (name.clone(), check.clone());
        last_note = blocking(move || {
            let note = monitor.observe_check(&name, &observed, ran);
            if let Some(note) = note.as_ref().filter(|_| note != last_note) {
                tracing::warn!("{note}");
            }
            note
        })
        .await;
        let edited =
            async { while listed().as_ref() == Some(&check) && edits.changed().await.is_ok() {} };
        let _ = timeout(seconds(check.every_seconds), edited).await;
    }
    blocking(|| monitor.forget_removed_checks()).await;
    name
}
