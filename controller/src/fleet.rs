//! Watches all nodes together: keeps the fleet breaker, brings in spares, and records returns.

use std::time::{Duration, Instant};

use anyhow::Result;
use sguard_audit::Event;
use sguard_audit::event::NodeStep;
use sguard_daemon::task::repeat;
use sguard_daemon::{FailureLog, Wakeup};
use sguard_health::fleet::{Breaker, Fleet};
use sguard_incident::notice::Notice;
use sguard_policy::{HealthSettings, Policy};
use sguard_slurm::{Node, QueueEntry};
use sguard_types::Mode;
use sguard_types::text::{counted, listed};

use crate::shared::Shared;
use crate::{returns, spares};

const LONGEST_PAUSE_SECONDS: u32 = 5;
/// The queue is read less often than the nodes, because it is the largest of slurmctld's answers.
const ROUNDS_PER_QUEUE_READ: u32 = 6;

pub fn follow_nodes(shared: &Shared) {
    let mut watcher = FleetWatcher { shared, is_open: false, counted_at: None };
    let mut asking = FailureLog::new("watching the fleet");
    let mut sparing = FailureLog::new("keeping spares");
    let mut returning = FailureLog::new("recording the returns of nodes");
    repeat(&Wakeup::default(), || {
        let policy = shared.common.policy();
        let settings = policy.as_ref().map(|policy| policy.health.clone()).unwrap_or_default();
        let pause = Duration::from_secs(settings.poll_seconds.min(LONGEST_PAUSE_SECONDS).into());
        let seen = asking.check(watcher.round(policy.as_deref(), &settings, pause));
        if let Some((fleet, _)) = &seen {
            if let Some(policy) = &policy {
                sparing.check(spares::keep(shared, policy, fleet));
            }
            returning.check(returns::record(fleet));
        }
        shared.fleet.send_replace(seen);
        pause
    });
}

struct FleetWatcher<'s> {
    shared: &'s Shared,
    /// Whether the breaker was open in the last round.
    is_open: bool,
    /// When the queue's jobs were last counted.
    counted_at: Option<Instant>,
}

impl FleetWatcher<'_> {
    fn round(
        &mut self,
        policy: Option<&Policy>,
        settings: &HealthSettings,
        pause: Duration,
    ) -> Result<(Fleet, Breaker)> {
        let fleet = Node::all()?;
        let breaker = Breaker::of(&fleet, settings);
        let (count, limit, excess) = (breaker.drained.len(), breaker.limit, breaker.excess());
        // Resume before anything slow: an admin could drain the same node meanwhile, and lose that.
        let is_lifted = !excess.is_empty() && settings.mode == Mode::Enforce;
        if is_lifted {
            Node::undrain_all(excess)?;
        }
        if std::mem::replace(&mut self.is_open, breaker.is_open()) != self.is_open {
            let words = format!(
                "temporary faults have drained {}, and the limit is {limit}",
                counted(count, "node")
            );
            let notice = |event, state| {
                Notice::new(
                    Event::Health,
                    event,
                    "",
                    format!("the fleet breaker is {state}: {words}"),
                )
            };
            let notice = match self.is_open {
                true => notice(NodeStep::BreakerOpen, "open").failed(),
                false => notice(NodeStep::BreakerClosed, "closed"),
            };
            self.shared.notifier.announce(notice, policy);
        }
        if is_lifted {
            let message = format!(
                "the fleet breaker has returned {}: {}",
                counted(excess.len(), "node"),
                listed(excess)
            );
            self.shared
                .notifier
                .announce(Notice::new(Event::Resume, NodeStep::BreakerLift, "", message), policy);
        }
        if self.counted_at.is_none_or(|at| at.elapsed() >= ROUNDS_PER_QUEUE_READ * pause) {
            self.shared.queue.send_replace(QueueEntry::count_by_class_and_state()?);
            self.counted_at = Some(Instant::now());
        }
        Ok((fleet, breaker))
    }
}
