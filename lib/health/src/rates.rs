//! How fast counters of errors rise.

use std::collections::{BTreeMap, VecDeque};

use sguard_policy::Signal;

use crate::Finding;

const MINUTE: u64 = 60_000;
const HOUR: u64 = 60 * MINUTE;

/// The signal and the name of the finding, and the count if the part has this counter.
pub type Counter = (Signal, &'static str, Option<u64>);
/// A counter's last value, and its rise in each minute of the last hour that had one.
type History = (u64, VecDeque<(u64, u64)>);

#[derive(Clone, Debug, Default)]
pub(crate) struct Rates(BTreeMap<(u32, Signal), History>);

impl Rates {
    /// A finding if the counter of the GPU `part`, or of the host, has risen by more than `most`
    /// within an hour. Errors from before the first reading do not count, as their age is unknown.
    pub fn judge(&mut self, part: u32, counter: Counter, most: u64, now: u64) -> Option<Finding> {
        let (signal, name, Some(count)) = counter else { return None };
        let (last, rises) = self.0.entry((part, signal)).or_insert((count, VecDeque::new()));
        // A reset lowers the counter, and clears the errors that it counted.
        rises.retain(|&(at, _)| now.saturating_sub(at) < HOUR && count >= *last);
        let rise = count.saturating_sub(std::mem::replace(last, count));
        match rises.back_mut() {
            Some((at, sum)) if now.saturating_sub(*at) < MINUTE => *sum = sum.saturating_add(rise),
            _ if rise > 0 => rises.push_back((now, rise)),
            _ => {}
        }
        let total = rises.iter().fold(0, |sum, &(_, rise)| rise.saturating_add(sum));
        (total > most).then(|| Finding::new(signal, name, format!(": {total} within an hour")))
    }
}
