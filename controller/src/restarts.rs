//! Repairs what a restart or a failover of slurmctld has done to jobs that were just starting.
//! It asks slurmctld nothing at other times.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, bail};
use jiff::{SignedDuration, Timestamp};
use sguard_daemon::{FailureLog, IDLE};
use sguard_slurm::{Counters, boot_time, controller_in_charge};

use crate::duplicate_launches;
use crate::lost_launches::{LONGEST_LAUNCH, RestartTime, Suspects};
use crate::shared::Shared;

const PAUSE: Duration = Duration::from_secs(2);
/// slurmctld notes when its counters began up to this long after it has begun to work.
const COUNTERS_LAG: SignedDuration = SignedDuration::from_secs(2);

struct Restart {
    suspects: Suspects,
    /// In seconds since 1970: when a second launch of a job can be put down to this restart.
    period: Range<i64>,
}

/// `host` is this controller's name.
pub fn repair(shared: &Shared, host: &str) {
    let (mut restart, mut has_restarted, mut is_first_answer) = (None::<Restart>, false, true);
    let mut failures = FailureLog::new("looking after jobs at a restart of slurmctld");
    loop {
        let pause = if restart.is_some() || has_restarted { PAUSE } else { IDLE };
        has_restarted |= shared.slurmctld_started.wait(pause);
        if has_restarted {
            let read = Restart::read(shared, host, is_first_answer);
            let Some(new) = failures.check(read) else { continue };
            (restart, has_restarted, is_first_answer) = (new, false, false);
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
    fn read(shared: &Shared, host: &str, is_first_answer: bool) -> Result<Option<Self>> {
        let has_backup = shared.conf.controller_hosts().count() > 1;
        if has_backup && !is_own_turn(shared.conf.controller_index(host), controller_in_charge()?)?
        {
            return Ok(None);
        }
        let time = restart_time(is_first_answer)?;
        let start = time.earliest.max(Timestamp::now() - LONGEST_LAUNCH);
        let period = start.as_second()..(time.latest + LONGEST_LAUNCH).as_second();
        Ok(Some(Self { suspects: Suspects::find(time)?, period }))
    }
}

/// Both arguments are places among the controllers in slurm.conf. An error asks for another try.
fn is_own_turn(own: Option<usize>, in_charge: usize) -> Result<bool> {
    if own.is_some_and(|own| own < in_charge) {
        // It may only have missed one ping, and then no other controller's daemon will act.
        bail!("this host's slurmctld does not answer a ping");
    }
    Ok(own == Some(in_charge))
}

fn restart_time(is_first_answer: bool) -> Result<RestartTime> {
    let booted_at = boot_time()?;
    if is_first_answer {
        // It may be only this daemon that has started, months after slurmctld.
        return Ok(RestartTime { earliest: booted_at, latest: booted_at });
    }
    // A backup boots long before it takes over. Its counters begin at its first takeover.
    let now = Timestamp::now();
    let earliest = match Counters::read() {
        Ok(Counters { since: 0, .. }) => now - COUNTERS_LAG,
        Ok(counters) => Timestamp::from_second(counters.since)? - COUNTERS_LAG,
        Err(_) => booted_at,
    };
    Ok(RestartTime { earliest: earliest.max(booted_at), latest: now })
}

#[cfg(test)]
mod tests {
    #[test]
    fn one_controller_acts_and_those_before_it_try_again() {
        let turns = [0, 1, 2].map(|own| super::is_own_turn(Some(own), 1).ok());
        assert_eq!(turns, [None, Some(true), Some(false)]);
    }
}
