//! The tasks that take readings. Each has its own thread, so that a hung source stops no other.

use std::time::Duration;

use sguard_daemon::task::repeat;
use sguard_daemon::{FailureLog, IDLE, Wakeup};
use sguard_health::Source;
use sguard_monitor::gpus::GpuProbe;
use sguard_monitor::host::HostProbe;
use sguard_monitor::kernel_log::{KernelLog, LOG};
use sguard_monitor::{Monitor, seconds};
use sguard_state::paths;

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
    match monitor.is_in_doubt(sources) {
        true => CONFIRM_AFTER,
        false => seconds(polls * monitor.config().health.poll_seconds),
    }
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
