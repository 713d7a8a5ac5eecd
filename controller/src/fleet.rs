//! Looks at all nodes together: it keeps the breaker, brings in spares, and shows both to Prometheus.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use sguard_access::grants::Grant;
use sguard_audit::Action;
use sguard_daemon::bell::Bell;
use sguard_daemon::{Alarm, repeat};
use sguard_health::fleet::{Breaker, Fleet};
use sguard_incident::notice::{Herald, Notice};
use sguard_policy::{HealthSettings, Policy};
use sguard_slurm::{Node, QueueEntry};
use sguard_sys::thread::locked;
use sguard_types::text::listed;
use sguard_types::{ClassName, Layout, Mode};

use crate::auditor::Audited;
use crate::trust::Trusted;
use crate::{returns, spares};

const LONGEST_PAUSE: u32 = 5;
/// The queue is the largest of slurmctld's answers.
const ROUNDS_PER_CENSUS: u32 = 6;

/// What the daemon's threads know.
#[derive(Default)]
pub struct View {
    pub policy: Option<Arc<Policy>>,
    pub is_policy_valid: bool,
    /// `None` while slurmctld does not answer.
    pub fleet: Option<(Fleet, Breaker)>,
    pub queue: BTreeMap<(Option<ClassName>, String), u64>,
    pub layout: Arc<Layout>,
    pub audited: Audited,
    pub trusted: Trusted,
    pub grants: Vec<Grant>,
    pub are_grants_failing: bool,
}

/// `dir` is shared with a backup controller.
pub fn start(view: Arc<Mutex<View>>, dir: PathBuf) -> io::Result<()> {
    let mut keeper =
        Keeper { view, dir, herald: Herald::start()?, is_open: false, counted_at: None };
    let (mut asking, mut sparing) =
        (Alarm::new("watching the fleet"), Alarm::new("keeping spares"));
    let mut returning = Alarm::new("recording the returns of nodes");
    repeat("fleet", Bell::default(), move || {
        let policy = locked(&keeper.view).policy.clone();
        let settings = policy.as_ref().map(|policy| policy.health.clone()).unwrap_or_default();
        let pause = Duration::from_secs(settings.poll_seconds.min(LONGEST_PAUSE).into());
        let seen = asking.check(keeper.round(policy.as_deref(), &settings, pause));
        if let Some((policy, (fleet, _))) = policy.zip(seen.as_ref()) {
            let spares = locked(&keeper.view).trusted.fittest_first(&policy.incident.spares);
            sparing.check(spares::keep(&keeper.dir, &policy, &spares, fleet, &keeper.herald));
        }
        if let Some((fleet, _)) = &seen {
            returning.check(returns::record(fleet));
        }
        locked(&keeper.view).fleet = seen;
        pause
    })
}

struct Keeper {
    view: Arc<Mutex<View>>,
    dir: PathBuf,
    herald: Herald,
    is_open: bool,
    counted_at: Option<Instant>,
}

impl Keeper {
    fn round(
        &mut self,
        policy: Option<&Policy>,
        settings: &HealthSettings,
        pause: Duration,
    ) -> Result<(Fleet, Breaker)> {
        let fleet = Node::all()?;
        let breaker = Breaker::of(&fleet, settings);
        let (count, limit, excess) = (breaker.drained.len(), breaker.limit, breaker.excess());
        // At once, as each moment is one in which an admin could drain the same node.
        let is_lifted = !excess.is_empty() && settings.mode == Mode::Enforce;
        if is_lifted {
            Node::undrain_all(excess)?;
        }
        if std::mem::replace(&mut self.is_open, breaker.is_open()) != self.is_open {
            let words =
                format!("passing faults have drained {count} node(s), and the limit is {limit}");
            let notice = |event, state| {
                Notice::new(
                    Action::Health,
                    event,
                    "",
                    format!("the fleet breaker is {state}: {words}"),
                )
            };
            let notice = match self.is_open {
                true => notice("breaker-open", "open").failed(),
                false => notice("breaker-closed", "closed"),
            };
            self.herald.announce(notice, policy);
        }
        if is_lifted {
            let message = format!(
                "the fleet breaker has returned {} node(s): {}",
                excess.len(),
                listed(excess)
            );
            self.herald.announce(Notice::new(Action::Resume, "breaker-lift", "", message), policy);
        }
        if self.counted_at.is_none_or(|at| at.elapsed() >= ROUNDS_PER_CENSUS * pause) {
            let queue = QueueEntry::census()?;
            (locked(&self.view).queue, self.counted_at) = (queue, Some(Instant::now()));
        }
        Ok((fleet, breaker))
    }
}
