//! From drains and returns to incidents, and to how much of the time the nodes were in service.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use sguard_audit::Event;
use sguard_audit::event::NodeStep;
use sguard_policy::ReportSettings;

use crate::line::Line;
use crate::period::Period;

/// A job that Slurm had placed before a drain can still start just after it.
const LATE_START: SignedDuration = SignedDuration::from_mins(10);

#[derive(Default, Serialize)]
pub struct Incident {
    pub node: String,
    pub cause: String,
    pub drained_at: Timestamp,
    /// From the first reading that showed the fault to the drain.
    pub seconds_to_detect: Option<f64>,
    /// `None` if the node was still out of service at the period's end.
    pub returned_at: Option<Timestamp>,
    pub seconds_out: f64,
    pub past_target: bool,
}

#[derive(Default, Serialize)]
pub struct Availability {
    pub nodes: usize,
    pub node_hours: f64,
    pub hours_out: f64,
    /// `None` if the log covers none of the period.
    pub percent: Option<f64>,
    pub target_percent: f64,
    pub repair_target_hours: u32,
}

enum Step {
    Out(Incident),
    Back,
}

#[derive(Default)]
pub struct Incidents {
    by_node: BTreeMap<String, Vec<(Timestamp, Step)>>,
}

impl Incidents {
    pub fn see(&mut self, node: &str, line: &Line) {
        let drained = |cause, milliseconds: Option<u64>| {
            let (node, drained_at) = (node.to_owned(), line.time);
            let seconds_to_detect = milliseconds.map(|it| it as f64 / 1e3);
            Step::Out(Incident { node, cause, drained_at, seconds_to_detect, ..Default::default() })
        };
        let step = match &line.event {
            _ if !line.is_success() => return,
            Event::Resume(it) if it.node.is_some() => Step::Back,
            Event::Quarantine(it) if it.event == NodeStep::Release => Step::Back,
            // A job's start shows that the node is back, in case the return was not recorded.
            Event::Start(_) => match self.by_node.get(node).and_then(|steps| steps.last()) {
                Some((at, Step::Out(_))) if line.time > *at + LATE_START => Step::Back,
                _ => return,
            },
            Event::Drain(it) => drained(line.message.to_string(), it.milliseconds),
            Event::Quarantine(it) if it.event == NodeStep::Quarantine => {
                drained(format!("{node} is quarantined"), None)
            }
            _ => return,
        };
        self.by_node.entry(node.to_owned()).or_default().push((line.time, step));
    }

    /// The incidents that overlap `span`, as they stood at its end.
    pub fn within(self, span: &Period, repair_hours: u32) -> Vec<Incident> {
        let mut incidents = Vec::<Incident>::new();
        for (node, mut steps) in self.by_node {
            steps.sort_by_key(|(time, _)| *time);
            for (time, step) in steps.into_iter().filter(|(time, _)| *time < span.until) {
                let is_open = |it: &&mut Incident| it.node == node && it.returned_at.is_none();
                match (step, incidents.last_mut().filter(is_open)) {
                    (Step::Back, Some(open)) => open.returned_at = Some(time),
                    (Step::Out(incident), None) => incidents.push(incident),
                    _ => {}
                }
            }
        }
        incidents.retain(|it| it.returned_at.is_none_or(|time| time >= span.from));
        for it in &mut incidents {
            let out = Period { from: it.drained_at, until: it.returned_at.unwrap_or(span.until) };
            it.seconds_out = out.seconds();
            it.past_target = it.seconds_out > 3600.0 * f64::from(repair_hours);
        }
        incidents.sort_by_key(|it| (it.returned_at.is_some(), it.drained_at));
        incidents
    }
}

impl Availability {
    pub fn of(incidents: &[Incident], span: Period, nodes: usize, targets: ReportSettings) -> Self {
        let hours_out = incidents.iter().fold(0.0, |sum, it| {
            sum + span.hours_between(it.drained_at, it.returned_at.unwrap_or(span.until))
        });
        let node_hours = span.seconds() / 3600.0 * nodes as f64;
        let percent = (node_hours > 0.0).then(|| 100.0 * (1.0 - hours_out / node_hours));
        let target_percent = targets.availability_percent;
        let repair_target_hours = targets.repair_hours;
        Self { nodes, node_hours, hours_out, percent, target_percent, repair_target_hours }
    }
}
