//! A time by a clock that nobody can set.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Two of these can be compared only if they have the same `boot`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Uptime {
    /// The first digits of the kernel's random id for this boot of this host.
    pub boot: u64,
    /// Since that boot.
    pub milliseconds: u64,
}

/// One instant, by both of a host's clocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    pub time: Timestamp,
    /// `None` if only the time is known.
    pub uptime: Option<Uptime>,
}

impl Moment {
    /// How long before `now` this was. Within one boot, a step of the clock makes no difference.
    pub fn age(self, now: Self) -> Duration {
        // A time in the future counts as old too.
        let by_time = now.time.duration_since(self.time).unsigned_abs();
        let Some((then, now)) = self.uptime.zip(now.uptime) else { return by_time };
        match then.boot == now.boot {
            true => Duration::from_millis(now.milliseconds.abs_diff(then.milliseconds)),
            false => by_time.max(Duration::from_millis(now.milliseconds)),
        }
    }

    /// Whether this was before `later`, which is of the current boot.
    pub fn is_before(self, later: Self) -> bool {
        match self.uptime.zip(later.uptime) {
            Some((own, other)) => own.boot != other.boot || own.milliseconds < other.milliseconds,
            None => self.time < later.time,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moment(time: i64, boot: u64, seconds: u64) -> Moment {
        let uptime = Some(Uptime { boot, milliseconds: seconds * 1000 });
        Moment { time: Timestamp::from_second(time).unwrap(), uptime }
    }

    #[test]
    fn a_step_of_the_clock_changes_neither_an_age_nor_an_order() {
        let then = moment(1_000_000, 7, 50);
        for time in [0, 1_000_000, 1_000_020, 9_000_000_000] {
            let now = moment(time, 7, 70);
            assert_eq!(then.age(now).as_secs(), 20);
            assert!(then.is_before(now) && !now.is_before(then));
        }
    }

    #[test]
    fn what_precedes_a_reboot_is_at_least_as_old_as_the_boot() {
        let then = moment(1_000_000, 7, 50);
        assert_eq!(then.age(moment(1_000_300, 8, 60)).as_secs(), 300);
        assert_eq!(then.age(moment(1_000_000, 8, 5000)).as_secs(), 5000);
        assert!(then.is_before(moment(0, 8, 1)));
    }

    #[test]
    fn without_an_uptime_the_time_decides() {
        let then = Moment { uptime: None, ..moment(1_000_000, 7, 50) };
        assert_eq!(then.age(moment(1_000_300, 7, 60)).as_secs(), 300);
    }
}
