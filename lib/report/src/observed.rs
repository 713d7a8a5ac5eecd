//! The time in which the policy of some host was in observe mode.

use std::collections::BTreeMap;

use jiff::Timestamp;
use sguard_audit::event::PolicyModes;
use sguard_types::Mode;

use crate::period::Period;

#[derive(Default)]
pub struct Observed {
    /// On the host that is being read: what is observed, and since when.
    open: BTreeMap<String, Timestamp>,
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
        self.open.retain(|what, since| {
            if !but.contains(what) {
                self.spans.entry(what.clone()).or_default().push((*since, time));
            }
            but.contains(what)
        });
    }

    /// What was observed and when, with the hosts' spans merged.
    pub fn within(self, period: Period) -> impl Iterator<Item = (String, Period)> {
        self.spans.into_iter().flat_map(move |(what, mut spans)| {
            spans.sort();
            spans.dedup_by(|later, earlier| {
                let overlaps = later.0 <= earlier.1;
                earlier.1 = if overlaps { earlier.1.max(later.1) } else { earlier.1 };
                overlaps
            });
            let spans = spans.into_iter().filter_map(move |(from, until)| period.clip(from, until));
            spans.map(move |span| (what.clone(), span))
        })
    }
}
