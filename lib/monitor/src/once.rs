//! One look at everything, for a node without the daemon.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use sguard_health::Source;
use sguard_policy_file::site_command::Runner;
use sguard_state::job_record;

use crate::gpus::GpuProbe;
use crate::host::HostProbe;
use crate::kernel_log::KernelLog;
use crate::{Watch, checks};

/// Enough for each fault that a few seconds can confirm.
const PATIENCE: Duration = Duration::from_secs(8);

impl Watch {
    /// Whether a look within a second could confirm a fault that has not lasted long enough yet.
    pub fn is_in_doubt(&self, sources: &[Source]) -> bool {
        let (now, site) = (self.now(), self.site());
        self.state().ledger.is_in_doubt(sources, now, &site.health)
    }

    /// Gives what could not be looked at, and what the site's checks printed as they failed.
    pub fn look_once(self: &Arc<Self>) -> Vec<String> {
        self.state().is_busy = job_record::list().is_ok_and(|jobs| !jobs.is_empty());
        checks::forget_removed(self);
        let site = self.site();
        thread::scope(|scope| {
            let start = |(name, check)| {
                let output = move || checks::run(self, name, check, &mut Runner::default());
                scope.spawn(move || Some(format!("check {name} printed: {}", output()?)))
            };
            let all = site.policy.iter().flat_map(|policy| &policy.checks);
            let running =
                Vec::from_iter(all.map(|(name, check)| (name.as_str(), check)).map(start));
            let (started, mut gpus, mut host) =
                (Instant::now(), GpuProbe::default(), HostProbe::default());
            loop {
                gpus.look(self);
                host.look(self);
                let all = [Source::Driver, Source::Gpus, Source::Host];
                if started.elapsed() > PATIENCE || !self.is_in_doubt(&all) {
                    break;
                }
                thread::sleep(Duration::from_millis(500));
            }
            let log = KernelLog::open(self).and_then(|mut log| log.catch_up(self));
            let printed = running.into_iter().flat_map(|check| check.join()).flatten();
            printed.chain(log.err().map(|error| format!("Xid errors go unseen: {error}"))).collect()
        })
    }
}
