//! Which nodes were trusted and why, what they were made of, and which images ran.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;
use sguard_audit::Action;

use crate::exceptions::{Exception, Exceptions, Kind};
use crate::line::Line;
use crate::model::{Event, Period};

#[derive(Default, Serialize)]
pub struct Trust {
    pub nodes: Vec<NodeTrust>,
    /// Each change of a posture, a verdict or a part.
    pub events: Vec<Event>,
    pub images: Vec<ImageUse>,
    /// On any one node.
    pub steps_refused: u64,
}

/// As at the period's end.
#[derive(Default, Serialize)]
pub struct NodeTrust {
    pub node: String,
    pub meets: Vec<String>,
    /// With the cause of each.
    pub lacks: BTreeMap<String, String>,
    /// `pass`, `fail` or `expire`; `None` if no verifier has judged it.
    pub attestation: Option<String>,
    pub baseline_at: Option<Timestamp>,
    pub changed_parts: usize,
    /// Those that started on it in the period, and required something of it.
    pub jobs: u64,
}

#[derive(Serialize)]
pub struct ImageUse {
    pub class: String,
    pub image: String,
    pub digest: String,
    pub key: Option<String>,
    pub jobs: usize,
    pub users: BTreeSet<String>,
    pub last_start: Timestamp,
}

#[derive(Default)]
pub struct Gathered {
    nodes: BTreeMap<String, NodeTrust>,
    /// Both controllers can have a say, and are read one after the other.
    judged_at: BTreeMap<String, Timestamp>,
    /// By node, the last change that no admin has accepted.
    changes: BTreeMap<String, Exception>,
    events: Vec<Event>,
    images: BTreeMap<[String; 4], (ImageUse, BTreeSet<u32>)>,
    steps_refused: u64,
}

impl Gathered {
    pub fn see(&mut self, node: &str, line: &Line, period: &Period, exceptions: &mut Exceptions) {
        let is_within = period.contains(line.time);
        match line.action {
            Action::Image if is_within => self.see_image(line),
            Action::Start
                if is_within && line.is_success() && line.details.node_meets.is_some() =>
            {
                self.node(node).jobs += 1;
            }
            Action::Posture | Action::Attest | Action::Inventory if line.time < period.until => {
                let text = line.message.to_string();
                let exception = |kind| Exception::new(kind, Some(line.time), node, text.clone());
                match (line.action, line.is_success()) {
                    (Action::Attest, false) if is_within => {
                        exceptions.add(exception(Kind::NotAttested))
                    }
                    (Action::Inventory, false) => {
                        drop(self.changes.insert(node.into(), exception(Kind::PartChanged)))
                    }
                    (Action::Inventory, true) => drop(self.changes.remove(node)),
                    _ => {}
                }
                self.see_node(node, line);
                self.events.extend(is_within.then(|| Event {
                    time: line.time,
                    host: node.into(),
                    text,
                }));
            }
            _ => {}
        }
    }

    fn node(&mut self, name: &str) -> &mut NodeTrust {
        let new = || NodeTrust { node: name.into(), ..NodeTrust::default() };
        self.nodes.entry(name.into()).or_insert_with(new)
    }

    fn see_node(&mut self, name: &str, line: &Line) {
        let (details, event) = (&line.details, line.details.event.as_deref().unwrap_or_default());
        let is_verdict = line.action == Action::Attest && event != "enroll";
        if is_verdict && self.judged_at.get(name).is_none_or(|&last| last <= line.time) {
            self.judged_at.insert(name.into(), line.time);
            self.node(name).attestation = Some(event.into());
        }
        let node = self.node(name);
        match line.action {
            Action::Posture => {
                (node.meets, node.lacks) = (details.meets.clone(), details.lacks.clone())
            }
            Action::Inventory => {
                node.baseline_at =
                    if event == "baseline" { Some(line.time) } else { node.baseline_at };
                node.changed_parts = details.changes.len();
            }
            _ => {}
        }
    }

    fn see_image(&mut self, line: &Line) {
        self.steps_refused += u64::from(!line.is_success());
        let details = &line.details;
        let Some((image, digest)) = details.image.as_deref().zip(details.digest.as_deref()) else {
            return;
        };
        let (class, key) = (line.class.as_deref().unwrap_or_default(), details.key.as_deref());
        let alike = [class, image, digest, key.unwrap_or_default()].map(String::from);
        let (it, jobs) = self.images.entry(alike).or_insert_with(|| {
            let (class, image, digest, key) =
                (class.into(), image.into(), digest.into(), key.map(String::from));
            let (users, last_start) = (BTreeSet::new(), line.time);
            (ImageUse { class, image, digest, key, jobs: 0, users, last_start }, BTreeSet::new())
        });
        jobs.extend(line.job);
        it.users.insert(line.user().into());
        it.last_start = it.last_start.max(line.time);
    }

    pub fn finish(mut self, exceptions: &mut Exceptions) -> Trust {
        self.changes.into_values().for_each(|change| exceptions.add(change));
        self.events.sort_by_key(|event| event.time);
        let images =
            self.images.into_values().map(|(it, jobs)| ImageUse { jobs: jobs.len(), ..it });
        let (nodes, images) = (self.nodes.into_values().collect(), images.collect());
        Trust { nodes, events: self.events, images, steps_refused: self.steps_refused }
    }
}
