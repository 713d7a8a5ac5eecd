//! Tells Slurm of faults as soon as each calls for, and else as seldom as it can.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use sguard_daemon::bell::Bell;
use sguard_daemon::{Alarm, IDLE};
use sguard_health::review::Urgency;
use sguard_incident::quarantine;
use sguard_monitor::{Watch, uptime};
use sguard_state::paths;
use sguard_sys::thread::spawn;

/// Far more than Slurm's commands take to give up.
const OVERDUE_MILLISECONDS: u64 = 900_000;

/// The uptime of the last round.
#[derive(Clone)]
pub struct Heartbeat(Arc<AtomicU64>);

impl Heartbeat {
    pub fn is_overdue(&self) -> bool {
        uptime() > self.0.load(Ordering::Relaxed) + OVERDUE_MILLISECONDS
    }
}

/// `reviewed` rings after each try.
pub fn start(watch: Arc<Watch>, reviewed: Bell) -> io::Result<Heartbeat> {
    let heartbeat = Heartbeat(Arc::new(uptime().into()));
    let (own, mut actor) = (heartbeat.clone(), Actor::new());
    spawn("slurm", move || {
        let bell = watch.changed.clone().on(paths::QUARANTINE_MARK);
        loop {
            own.0.store(uptime(), Ordering::Relaxed);
            let wait = actor.due_at(&watch).saturating_sub(uptime());
            if wait == 0 {
                actor.review(&watch);
                reviewed.ring();
            }
            watch.announce_warnings();
            bell.wait(IDLE.min(Duration::from_millis(wait)));
        }
    })?;
    Ok(heartbeat)
}

struct Actor {
    /// `None` until the first review, which finds what an earlier boot left in the node's reason.
    reviewed_at: Option<u64>,
    /// Since when there is something that Slurm has not been told.
    news_since: Option<u64>,
    /// From 0 to 1. It keeps nodes from asking in step.
    chance: f64,
    alarm: Alarm,
}

fn chance() -> f64 {
    RandomState::new().hash_one(()) as f64 / u64::MAX as f64
}

impl Actor {
    fn new() -> Self {
        let alarm = Alarm::new("asking slurmctld about this node");
        Self { reviewed_at: None, news_since: None, chance: chance(), alarm }
    }

    fn due_at(&mut self, watch: &Watch) -> u64 {
        let site = watch.site();
        let least = match self.reviewed_at {
            None => Urgency::Passing,
            Some(_) if quarantine::is_on() => Urgency::Recheck,
            Some(_) => Urgency::Routine,
        };
        let urgency = watch.state().ledger.urgency(&site.health).min(least);
        self.news_since = urgency.is_new().then(|| self.news_since.unwrap_or_else(uptime));
        let start = self.news_since.or(self.reviewed_at).unwrap_or_default();
        start + urgency.delay(site.nodes, self.chance, &site.health)
    }

    fn review(&mut self, watch: &Watch) {
        self.alarm.check(watch.review());
        (self.reviewed_at, self.news_since, self.chance) = (Some(uptime()), None, chance());
    }
}
