//! Repairs what a restart or a failover of slurmctld has done to jobs that were just starting.
//! It asks slurmctld nothing at other times.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use sguard_daemon::{FailureLog, IDLE};
use sguard_slurm::{in_charge_since, primary_answers};

use crate::duplicate_launches;
use crate::lost_launches::{LONGEST_LAUNCH, Suspects};
use crate::shared::Shared;

const PAUSE: Duration = Duration::from_secs(2);
/// slurmctld notes the time of its start up to this many seconds after it has begun to work.
const START_SECONDS: i64 = 2;

struct Restart {
    suspects: Suspects,
    /// In seconds since 1970: when a second launch of a job can be put down to this restart.
    period: Range<i64>,
}

/// `host` is this controller's name.
pub fn repair(shared: &Shared, host: &str) {
    let (mut restart, mut has_restarted) = (None::<Restart>, false);
    let mut failures = FailureLog::new("looking after jobs at a restart of slurmctld");
    loop {
        let pause = if restart.is_some() || has_restarted { PAUSE } else { IDLE };
        has_restarted |= shared.slurmctld_started.wait(pause);
        if has_restarted {
            let Some(new) = failures.check(Restart::read(shared, host)) else { continue };
            (restart, has_restarted) = (new, false);
        }
        if let Some(Restart { suspects, period }) = &mut restart {
            let undone = duplicate_launches::undo(shared, period);
            failures.check(suspects.check(shared).and(undone));
        }
        restart
            .take_if(|it| it.suspects.is_empty() && Timestamp::now().as_second() > it.period.end);
    }
}

impl Restart {
    /// `None` unless this host's slurmctld is in charge, or two daemons would requeue a job twice.
    fn read(shared: &Shared, host: &str) -> Result<Option<Self>> {
        let has_backup = shared.conf.controller_hosts().count() > 1;
        if has_backup && shared.conf.is_primary(host) != primary_answers() {
            return Ok(None);
        }
        let restarted_at = in_charge_since()?;
        let (now, longest) = (Timestamp::now().as_second(), LONGEST_LAUNCH.as_secs());
        let period = (restarted_at.as_second() - START_SECONDS).max(now - longest)..now + longest;
        Ok(Some(Self { suspects: Suspects::find(restarted_at)?, period }))
    }
}
