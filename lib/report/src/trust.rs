//! Which nodes were trusted and why, what they were made of, and which images ran.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;
use sguard_audit::Event;
use sguard_audit::event::{Image, InventoryStep, NodeStep};
use sguard_types::Requirements;

use crate::Period;
use crate::exceptions::{Exception, Exceptions, Kind};
use crate::line::Line;

/// Something that changed on a host.
#[derive(Serialize)]
pub struct Change {
    pub time: Timestamp,
    pub host: String,
    pub text: String,
}

#[derive(Default, Serialize)]
pub struct Trust {
    pub nodes: Vec<NodeTrust>,
    /// Each change of a posture, a verdict or a part.
    pub events: Vec<Change>,
    pub images: Vec<ImageUse>,
    /// A step that several nodes refused counts once for each.
    pub steps_refused: u64,
}

/// A node's state at the period's end.
#[derive(Default, Serialize)]
pub struct NodeTrust {
    pub node: String,
    pub meets: Requirements,
    /// With the cause of each.
    pub lacks: BTreeMap<&'static str, String>,
    /// `pass`, `fail` or `expire`; `None` if no verifier has judged it.
    pub attestation: Option<NodeStep>,
    /// The time of that verdict. Both controllers give verdicts, and their logs are read in turn.
    #[serde(skip)]
    judged_at: Option<Timestamp>,
    pub baseline_at: Option<Timestamp>,
    pub changed_parts: usize,
    /// The jobs that started on the node in the period, and had requirements of it.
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
    /// By node, the last change that no admin has accepted.
    changes: BTreeMap<String, Exception>,
    events: Vec<Change>,
    images: BTreeMap<[String; 4], (ImageUse, BTreeSet<u32>)>,
    steps_refused: u64,
}

impl Gathered {
    pub fn see(&mut self, node: &str, line: &Line, period: &Period, exceptions: &mut Exceptions) {
        let is_within = period.contains(line.time);
        let (time, message) = (line.time, || line.message.to_string());
        let exception = |kind| Exception::new(kind, Some(time), node, message());
        match &line.event {
            Event::Image(image) if is_within => return self.see_image(line, image),
            Event::Start(start) if is_within && line.is_success() && start.node_meets.is_some() => {
                return self.node(node).jobs += 1;
            }
            _ if line.time >= period.until => return,
            Event::Posture(posture) => {
                let it = self.node(node);
                it.meets.clone_from(&posture.meets);
                it.lacks = posture.lacks.iter().map(|(it, why)| (it.name(), why.clone())).collect();
            }
            Event::Attest(attest) => {
                if is_within && !line.is_success() {
                    exceptions.add(exception(Kind::NotAttested));
                }
                let it = self.node(node);
                if attest.event != NodeStep::Enroll && it.judged_at <= Some(time) {
                    (it.attestation, it.judged_at) = (Some(attest.event), Some(time));
                }
            }
            Event::Inventory(inventory) => {
                match line.is_success() {
                    true => self.changes.remove(node),
                    false => self.changes.insert(node.into(), exception(Kind::PartChanged)),
                };
                let it = self.node(node);
                it.changed_parts = inventory.changes().len();
                if let InventoryStep::Baseline { .. } = inventory.step {
                    it.baseline_at = Some(line.time);
                }
            }
            _ => return,
        }
        self.events.extend(is_within.then(|| Change { time, host: node.into(), text: message() }));
    }

    fn node(&mut self, name: &str) -> &mut NodeTrust {
        let new = || NodeTrust { node: name.into(), ..NodeTrust::default() };
        self.nodes.entry(name.into()).or_insert_with(new)
    }

    fn see_image(&mut self, line: &Line, image: &Image) {
        self.steps_refused += u64::from(!line.is_success());
        let Some(approved) = image.approved.clone() else { return };
        let Some(digest) = image.digest.clone() else { return };
        let (class, image) = (line.class().to_owned(), approved.image);
        let key = approved.key.map(|file| file.display().to_string());
        let alike = [class.clone(), image.clone(), digest.clone(), key.clone().unwrap_or_default()];
        let (users, last_start) = (BTreeSet::new(), line.time);
        let new = ImageUse { class, image, digest, key, jobs: 0, users, last_start };
        let (it, jobs) = self.images.entry(alike).or_insert((new, BTreeSet::new()));
        jobs.extend(line.job);
        it.jobs = jobs.len();
        it.users.insert(line.user().into());
        it.last_start = it.last_start.max(line.time);
    }

    pub fn finish(mut self, exceptions: &mut Exceptions) -> Trust {
        self.changes.into_values().for_each(|change| exceptions.add(change));
        self.events.sort_by_key(|event| event.time);
        let nodes = self.nodes.into_values().collect();
        let images = self.images.into_values().map(|(image, _)| image).collect();
        Trust { nodes, events: self.events, images, steps_refused: self.steps_refused }
    }
}
