//! Watches all nodes together: keeps the fleet breaker, brings in spares, and records returns.

use std::path::Path;
use std::{fs, io};

use anyhow::Result;
use sguard_audit::Event;
use sguard_audit::event::NodeStep;
use sguard_daemon::task::repeat;
use sguard_daemon::{FailureLog, IDLE};
use sguard_health::fleet::{Breaker, Fleet, NodeStatus};
use sguard_incident::notice::Notice;
use sguard_policy::Policy;
use sguard_slurm::Node;
use sguard_state::{files, paths};
use sguard_sys::fs::{ensure_dir, failed};
use sguard_types::Mode;
use sguard_types::text::{counted, listed};

use crate::shared::{Shared, Survey};
use crate::spares;

pub fn follow_nodes(shared: &Shared) {
    let mut was_open = false;
    let mut breaking = FailureLog::new("keeping the fleet breaker");
    let mut sparing = FailureLog::new("keeping spares");
    let mut returning = FailureLog::new("recording the returns of nodes");
    repeat(&shared.surveyed.fleet, || {
        let Some(Survey { fleet, .. }) = shared.survey() else {
            shared.fleet.send_replace(None);
            return IDLE;
        };
        let policy = shared.common.policy();
        let breaker = Breaker::of(&fleet, &shared.health_settings());
        breaking.check(keep_breaker(shared, policy.as_deref(), &breaker, &mut was_open));
        if let Some(policy) = &policy {
            sparing.check(spares::keep(shared, policy, &fleet));
        }
        returning.check(record_returns(&fleet));
        shared.fleet.send_replace(Some((fleet, breaker)));
        IDLE
    });
}

/// `was_open` is the breaker's state in the last round.
fn keep_breaker(
    shared: &Shared,
    policy: Option<&Policy>,
    breaker: &Breaker,
    was_open: &mut bool,
) -> Result<()> {
    let (is_open, limit, settings) = (breaker.is_open(), breaker.limit, shared.health_settings());
    let mut excess = Vec::new();
    if !breaker.excess().is_empty() && settings.mode == Mode::Enforce {
        // By a fresh list, and before anything slow: an admin could drain the same node meanwhile,
        // and lose that.
        excess = Breaker::of(&Node::all()?, &settings).excess().to_vec();
        Node::undrain_all(&excess)?;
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
    if !excess.is_empty() {
        let count = counted(excess.len(), "node");
        let message = format!("the fleet breaker has returned {count}: {}", listed(&excess));
        let notice = Notice::new(Event::Resume, NodeStep::BreakerLift, "", message);
        shared.notifier.announce(notice, policy);
    }
    Ok(())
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
