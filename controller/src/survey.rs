//! Asks slurmctld for what the plugin inside it cannot see. It has a thread of its own, as
//! slurmctld may be slow or away.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};
use std::{io, thread};

use anyhow::Result;
use sguard_daemon::Alarm;
use sguard_slurm::{QueueEntry, default_accounts, read_layout};
use sguard_sys::thread::locked;
use sguard_types::{ClassName, Layout};

const PERIOD: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(250);
/// The queue is the largest of the answers, and the prolog sets new marks itself.
const QUEUE_PERIOD: Duration = Duration::from_secs(30);
/// A file's time can lag the clock by a tick.
const CLOCK_SLACK: Duration = Duration::from_secs(1);

pub struct Survey {
    pub layout: Layout,
    pub default_accounts: BTreeMap<u32, String>,
}

/// The classes whose jobs hand their class down.
pub type Inherited = Arc<Mutex<BTreeSet<ClassName>>>;

pub fn start(inherited: Inherited, slurm_uid: u32) -> io::Result<Receiver<Survey>> {
    let (sender, surveys) = mpsc::channel();
    let mut alarm = Alarm::new("asking slurmctld");
    let mut marked: Option<(Instant, BTreeSet<ClassName>)> = None;
    let mut ask = move || -> Result<()> {
        // Taken, so that after any failure, such as a failover, the marks are renewed at once.
        let last = marked.take();
        sender.send(survey()?)?;
        let classes = locked(&inherited).clone();
        marked = last.filter(|(at, old)| at.elapsed() < QUEUE_PERIOD && *old == classes);
        if marked.is_none() {
            mark_running(&classes, slurm_uid)?;
            marked = Some((Instant::now(), classes));
        }
        Ok(())
    };
    let ask_forever = move || {
        loop {
            thread::sleep(alarm.check(ask()).map_or(RETRY, |()| PERIOD));
        }
    };
    thread::Builder::new().name("survey".into()).spawn(ask_forever)?;
    Ok(surveys)
}

fn survey() -> Result<Survey> {
    Ok(Survey { default_accounts: default_accounts()?, layout: read_layout()? })
}

fn mark_running(classes: &BTreeSet<ClassName>, slurm_uid: u32) -> Result<()> {
    let asked_at = SystemTime::now() - CLOCK_SLACK;
    let jobs = if classes.is_empty() { Vec::new() } else { QueueEntry::placed()? };
    Ok(crate::marks::reconcile(&jobs, classes, asked_at, slurm_uid)?)
}
