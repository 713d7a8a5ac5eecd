//! The time in which some host's policy only observed.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::line::Line;
use crate::model::Period;

#[derive(Default)]
pub struct Observed {
    /// On the host that is being read: what is observed, and since when.
    open: BTreeMap<String, Timestamp>,
    spans: BTreeMap<String, Vec<(Timestamp, Timestamp)>>,
}

impl Observed {
    /// For a record of a policy.
    pub fn see(&mut self, line: &Line) {
        let details = &line.details;
        let is_observed = |mode: Option<&str>| mode == Some("observe");
        let mut now =
            Vec::from_iter(details.observed.iter().map(|name| format!("class \"{}\"", &**name)));
        now.extend((details.observed_count > now.len()).then(|| "further classes".into()));
        now.extend(is_observed(details.mode.as_deref()).then(|| "the policy as a whole".into()));
        now.extend(is_observed(details.health_mode.as_deref()).then(|| "node health".into()));
        self.close(line.time, &now);
        now.into_iter().for_each(|what| _ = self.open.entry(what).or_insert(line.time));
    }

    pub fn close(&mut self, time: Timestamp, but: &[String]) {
        self.open.retain(|what, since| {
            if !but.contains(what) {
                self.spans.entry(what.clone()).or_default().push((*since, time));
            }
            but.contains(what)
        });
    }

    /// With the hosts' spans merged.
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
