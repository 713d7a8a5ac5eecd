//! Samples every source once, for `sguard health check` on a node without the daemon.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use sguard_health::Source;
use sguard_policy::Check;
use sguard_policy_file::site_command::Runner;
use sguard_state::job_record;

use crate::gpus::GpuProbe;
use crate::host::HostProbe;
use crate::kernel_log::KernelLog;
use crate::{Monitor, checks, seconds};

/// How long sampling is repeated while a fault waits to be confirmed.
const LONGEST_WAIT: Duration = Duration::from_secs(8);

impl Monitor {
    /// Returns notes for the admin: what could not be read, and what failed checks printed.
    pub fn sample_once(self: &Arc<Self>) -> Vec<String> {
        self.state().has_jobs = job_record::list().is_ok_and(|jobs| !jobs.is_empty());
        checks::forget_removed(self);
        let config = self.config();
        thread::scope(|scope| {
            let all = config.policy.iter().flat_map(|policy| &policy.checks);
            let running = Vec::from_iter(
                all.map(|(name, check)| scope.spawn(|| self.run_check(name, check))),
            );
            let (started, mut gpus, mut host) =
                (Instant::now(), GpuProbe::default(), HostProbe::default());
            loop {
                gpus.sample(self);
                host.sample(self);
                let all = [Source::Driver, Source::Gpus, Source::Host];
                if started.elapsed() > LONGEST_WAIT || !self.is_in_doubt(&all) {
                    break;
                }
                thread::sleep(Duration::from_millis(500));
            }
            let log = KernelLog::open(self).and_then(|mut log| log.catch_up(self));
            let printed = running.into_iter().flat_map(|check| check.join()).flatten();
            printed.chain(log.err().map(|error| format!("Xid errors go unseen: {error}"))).collect()
        })
    }

    fn run_check(&self, name: &str, check: &Check) -> Option<String> {
        let timeout = seconds(check.timeout_seconds);
        let ran = Runner::default().run(&check.command, &checks::variables(self), timeout);
        Some(format!("check {name} printed: {}", checks::observe(self, name, check, ran)?))
    }
}
