//! Watches all nodes together: keeps the fleet breaker, brings in spares, and records returns.

use std::path::Path;
use std::time::Instant;
use std::{fs, io};

use anyhow::Result;
use sguard_audit::Event;
use sguard_audit::event::NodeStep;
use sguard_daemon::task::repeat;
use sguard_daemon::{FailureLog, Wakeup};
use sguard_health::fleet::{Breaker, Fleet, NodeStatus};
use sguard_incident::notice::Notice;
use sguard_policy::Policy;
use sguard_slurm::{Node, QueueEntry};
use sguard_state::{files, paths};
use sguard_sys::fs::{ensure_dir, failed};
use sguard_types::Mode;
use sguard_types::text::{counted, listed};

use crate::shared::{POLLS_PER_QUEUE_READ, Shared, poll_period};
use crate::spares;

pub fn follow_nodes(shared: &Shared) {
    let (mut was_open, mut counted_at) = (false, None::<Instant>);
    let mut asking = FailureLog::new("watching the fleet");
    let mut sparing = FailureLog::new("keeping spares");
    let mut returning = FailureLog::new("recording the returns of nodes");
    repeat(&Wakeup::default(), || {
        let policy = shared.common.policy();
        let pause = poll_period(&policy.as_ref().map(|it| it.health.clone()).unwrap_or_default());
        let mut ask_slurm = || -> Result<_> {
            let (fleet, breaker) = keep_breaker(shared, policy.as_deref(), &mut was_open)?;
            if counted_at.is_none_or(|at| at.elapsed() >= POLLS_PER_QUEUE_READ * pause) {
                shared.queue.send_replace(QueueEntry::count_by_class_and_state()?);
                counted_at = Some(Instant::now());
            }
            Ok((fleet, breaker))
        };
        let seen = asking.check(ask_slurm());
        if let Some((fleet, _)) = &seen {
            if let Some(policy) = &policy {
                sparing.check(spares::keep(shared, policy, fleet));
            }
            returning.check(record_returns(fleet));
        }
        shared.fleet.send_replace(seen);
        pause
    });
}

/// `was_open` is the breaker's state in the last round.
fn keep_breaker(
    shared: &Shared,
    policy: Option<&Policy>,
    was_open: &mut bool,
) -> Result<(Fleet, Breaker)> {
    let (fleet, settings) = (Node::all()?, policy.map(|it| it.health.clone()).unwrap_or_default());
    let breaker = Breaker::of(&fleet, &settings);
    let (is_open, limit, excess) = (breaker.is_open(), breaker.limit, breaker.excess());
    // Resume before anything slow: an admin could drain the same node meanwhile, and lose that.
    let is_lifted = !excess.is_empty() && settings.mode == Mode::Enforce;
    if is_lifted {
        Node::undrain_all(excess)?;
    }
    if std::mem::replace(was_open, is_open) != is_open {
        let drained = counted(breaker.drained.len(), "node");
        let words = format!("temporary faults have drained {drained}, and the limit is {limit}");
        let notice = |step, state| {
            Notice::new(Event::Health, step, "", format!("the fleet breaker is {state}: {words}"))
        };
        let notice = match is_open {
            true => notice(NodeStep::BreakerOpen, "open").failed(),
            false => notice(NodeStep::BreakerClosed, "closed"),
        };
        shared.notifier.announce(notice, policy);
    }
    if is_lifted {
        let count = counted(excess.len(), "node");
        let message = format!("the fleet breaker has returned {count}: {}", listed(excess));
        let notice = Notice::new(Event::Resume, NodeStep::BreakerLift, "", message);
        shared.notifier.announce(notice, policy);
    }
    Ok((fleet, breaker))
}

/// Records each node that sguard has drained and that is back in service. Only the controller sees
/// every return, including an admin's `scontrol update State=RESUME`.
fn record_returns(fleet: &Fleet) -> io::Result<()> {
    let dir = Path::new(paths::DRAINED_NODES);
    ensure_dir(dir, 0o700)?;
    files::check_dir(dir)?;
    for entry in fs::read_dir(dir).map_err(failed("list", dir))? {
        let node = entry?.file_name().to_string_lossy().into_owned();
        let status = fleet.get(&node).map(NodeStatus::of);
        if let Some(NodeStatus::InService | NodeStatus::Spare) = status {
            let message = format!("Slurm shows {node} in service");
            Notice::new(Event::Resume, NodeStep::InService, &node, message).record()?;
            files::remove(&dir.join(node))?;
        }
    }
    for (node, state) in fleet {
        if NodeStatus::of(state).is_fault() && !node.contains('/') && !dir.join(node).exists() {
            files::open_or_create(&dir.join(node))?;
        }
    }
    Ok(())
}
