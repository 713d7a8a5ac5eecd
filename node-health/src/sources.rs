//! A thread for each source of faults, so that one that hangs stops no other.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use sguard_daemon::bell::Bell;
use sguard_daemon::{Alarm, repeat};
use sguard_health::Source;
use sguard_monitor::gpus::GpuProbe;
use sguard_monitor::host::HostProbe;
use sguard_monitor::kernel_log::{KernelLog, LOG};
use sguard_monitor::{Watch, checks, seconds};
use sguard_policy_file::site_command::Runner;
use sguard_sys::thread::spawn;

/// The pause while a fault waits to be confirmed.
const SECOND_LOOK: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(5);

/// `sampled` rings after each look at the GPUs.
pub fn start(watch: &Arc<Watch>, sampled: Bell) -> io::Result<()> {
    let (own, mut probe) = (Arc::clone(watch), GpuProbe::default());
    repeat("gpus", watch.suspicion.clone(), move || {
        probe.look(&own);
        sampled.ring();
        pause(&own, &[Source::Driver, Source::Gpus], 1)
    })?;
    let (own, mut probe) = (Arc::clone(watch), HostProbe::default());
    repeat("host", Bell::default(), move || {
        probe.look(&own);
        pause(&own, &[Source::Host], 2)
    })?;
    let own = Arc::clone(watch);
    spawn("kernel-log", move || follow_log(&own))?;
    let (own, mut running) = (Arc::clone(watch), BTreeMap::new());
    let mut alarm = Alarm::new("starting the site's checks");
    repeat("checks", Bell::default(), move || {
        alarm.check(start_checks(&own, &mut running));
        pause(&own, &[], 2)
    })
}

fn pause(watch: &Watch, sources: &[Source], polls: u32) -> Duration {
    match watch.is_in_doubt(sources) {
        true => SECOND_LOOK,
        false => seconds(polls * watch.site().health.poll_seconds),
    }
}

fn follow_log(watch: &Watch) {
    let (bell, mut alarm) = (Bell::default().on(LOG), Alarm::new("reading the kernel's log"));
    loop {
        if let Some(mut log) = alarm.check(KernelLog::open(watch)) {
            while alarm.check(log.catch_up(watch)).is_some() {
                log.wait(&bell);
            }
        }
        thread::sleep(RETRY);
    }
}

/// Each check has a thread, which holds a clone of its entry in `running` until the policy drops it.
fn start_checks(watch: &Arc<Watch>, running: &mut BTreeMap<String, Arc<()>>) -> io::Result<()> {
    running.retain(|_, alive| Arc::strong_count(alive) > 1);
    for name in watch.site().policy.iter().flat_map(|policy| policy.checks.keys()) {
        if !running.contains_key(name) {
            let alive = Arc::clone(running.entry(name.clone()).or_default());
            let (watch, name) = (Arc::clone(watch), name.clone());
            spawn("check", move || {
                run_while_listed(&watch, &name);
                drop(alive);
            })?;
        }
    }
    Ok(())
}

fn run_while_listed(watch: &Watch, name: &str) {
    let (mut runner, mut printed, mut last) = (Runner::default(), None, None);
    while let Some(check) = watch.site().policy.as_ref().and_then(|it| it.checks.get(name)).cloned()
    {
        let period = seconds(check.every_seconds);
        let is_fresh = |(at, ran): &(Instant, _)| at.elapsed() < period && *ran == check;
        if !last.as_ref().is_some_and(is_fresh) {
            let before =
                std::mem::replace(&mut printed, checks::run(watch, name, &check, &mut runner));
            if let Some(output) = printed.as_ref().filter(|_| printed != before) {
                tracing::warn!("check {name} printed: {output}");
            }
            last = Some((Instant::now(), check));
        }
        thread::sleep(period.min(pause(watch, &[], 1)));
    }
    checks::forget_removed(watch);
}
