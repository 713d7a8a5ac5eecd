//! A span of time, such as the one that a report covers.

use jiff::Timestamp;
use serde::Serialize;

/// `until` is not part of the period.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Period {
    pub from: Timestamp,
    pub until: Timestamp,
}

impl Period {
    pub fn contains(&self, time: Timestamp) -> bool {
        (self.from..self.until).contains(&time)
    }

    /// The part of the period that lies between these two times.
    pub(crate) fn clip(&self, from: Timestamp, until: Timestamp) -> Option<Self> {
        let (from, until) = (self.from.max(from), self.until.min(until));
        (from < until).then_some(Self { from, until })
    }

    pub(crate) fn hours_between(&self, from: Timestamp, until: Timestamp) -> f64 {
        self.clip(from, until).map_or(0.0, |part| part.seconds() / 3600.0)
    }

    pub(crate) fn seconds(&self) -> f64 {
        self.until.duration_since(self.from).as_secs_f64()
    }
}

/// For people, in the unit that suits its length.
pub fn duration(seconds: f64) -> String {
    match seconds {
        ..10.0 => format!("{seconds:.1} s"),
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        ..172_800.0 => format!("{:.1} h", seconds / 3600.0),
        _ => format!("{:.1} days", seconds / 86_400.0),
    }
}
