//! The time in which the policy of some host was in observe mode.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use sguard_audit::event::PolicyModes;
use sguard_types::Mode;

use crate::exceptions::{Exception, Exceptions, Kind};
use crate::period::{Period, duration};

#[derive(Default)]
pub struct Observed {
    /// On the host that is being read: what is observed, and since when.
    open: HashMap<String, Timestamp>,
    spans: BTreeMap<String, Vec<(Timestamp, Timestamp)>>,
}

impl Observed {
    /// For each time that the host's daemon has read the policy.
    pub fn see(&mut self, time: Timestamp, modes: Option<&PolicyModes>) {
        let mut now = Vec::new();
        if let Some(PolicyModes { mode, health_mode, observed, observed_count, .. }) = modes {
            now.extend(observed.iter().map(|name| format!("class \"{name}\"")));
            now.extend((*observed_count > observed.len()).then(|| "further classes".into()));
            now.extend((*mode == Mode::Observe).then(|| "the policy as a whole".into()));
            now.extend((*health_mode == Mode::Observe).then(|| "node health".into()));
        }
        self.close(time, &now);
        now.into_iter().for_each(|what| _ = self.open.entry(what).or_insert(time));
    }

    /// Ends the open spans at `time`, except those of `but`.
    pub fn close(&mut self, time: Timestamp, but: &[String]) {
        for (what, since) in self.open.extract_if(|what, _| !but.contains(what)) {
            self.spans.entry(what).or_default().push((since, time));
        }
    }

    /// Adds an exception for each span within `period`, with the hosts' spans merged.
    pub fn finish(self, period: Period, exceptions: &mut Exceptions) {
        for (what, mut spans) in self.spans {
            spans.sort();
            spans.dedup_by(|later, earlier| {
                let overlaps = later.0 <= earlier.1;
                earlier.1 = if overlaps { earlier.1.max(later.1) } else { earlier.1 };
                overlaps
            });
            for span in spans.into_iter().filter_map(|(from, until)| period.clip(from, until)) {
                let (length, end) = (duration(span.seconds()), span.until);
                let text = format!("{what} was only observed for {length}, until {end:.0}");
                exceptions.add(Exception::new(Kind::ObserveMode, Some(span.from), "", text));
            }
        }
    }
}
