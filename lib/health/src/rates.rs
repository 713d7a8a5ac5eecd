//! How fast counters of errors rise.

use std::collections::{BTreeMap, VecDeque};

const MINUTE: u64 = 60_000;
const HOUR: u64 = 60 * MINUTE;

/// A counter's last value, and its rise in each minute of the last hour that had one.
type History = (u64, VecDeque<(u64, u64)>);

#[derive(Clone, Debug, Default)]
pub(crate) struct Rates(BTreeMap<(u32, &'static str), History>);

impl Rates {
    /// Errors from before the first reading do not count, as nobody knows how old they are.
    pub fn in_last_hour(&mut self, counter: (u32, &'static str), count: u64, now: u64) -> u64 {
        let (last, rises) = self.0.entry(counter).or_insert((count, VecDeque::new()));
        // A reset lowers the counter, and clears the errors that it counted.
        rises.retain(|&(at, _)| now.saturating_sub(at) < HOUR && count >= *last);
        let rise = count.saturating_sub(std::mem::replace(last, count));
        match rises.back_mut() {
            Some((at, sum)) if now.saturating_sub(*at) < MINUTE => *sum = sum.saturating_add(rise),
            _ if rise > 0 => rises.push_back((now, rise)),
            _ => {}
        }
        rises.iter().fold(0, |sum, &(_, rise)| rise.saturating_add(sum))
    }
}
