//! A request that a site makes up, with the decision that it expects.

use std::collections::BTreeSet;

use jiff::Timestamp;
use sguard_types::text::{listed, quoted};
use sguard_types::{ClassName, Container, TimeLimit};

use crate::{Owner, Paths, Policy, Reason, Request, decide};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Case {
    pub name: String,
    pub user: Option<String>,
    pub groups: BTreeSet<String>,
    pub class: Option<String>,
    pub account: Option<String>,
    pub parent: Option<ClassName>,
    pub partition: Option<String>,
    pub qos: Option<String>,
    pub time: Option<TimeLimit>,
    pub gpus: u32,
    pub output: Option<String>,
    pub image: Option<String>,
    pub at: Option<Timestamp>,
    pub expected: Expected,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Expected {
    pub is_admitted: bool,
    pub class: Option<String>,
    pub partition: Option<String>,
    pub rule: Option<String>,
}

impl Case {
    /// How the decision differs from the expected one. Observe mode is set aside: a test is of the rules.
    pub fn failure(&self, policy: &Policy, now: Timestamp) -> Option<String> {
        let request = Request {
            class: self.class.as_deref(),
            account: self.account.as_deref(),
            parent: self.parent.as_ref(),
            owner: Owner::Known { name: self.user.as_deref(), groups: &self.groups },
            partition: self.partition.as_deref(),
            qos: self.qos.as_deref(),
            time_limit: self.time,
            starts_at: Some(self.at.unwrap_or(now)),
            gpus: self.gpus.into(),
            paths: Paths { output: self.output.as_deref(), ..Paths::default() },
            containers: &Vec::from_iter(self.image.clone().map(Container::Image)),
            is_strict: true,
            ignores_open_stores: true,
            ..Request::default()
        };
        let (class, partition, reasons) = match decide(policy, &request) {
            Ok(admission) => (admission.name().cloned(), admission.defaults.partition, Vec::new()),
            Err(refusal) => (refusal.class, None, refusal.reasons),
        };
        match (self.expected.is_admitted, reasons.is_empty()) {
            (true, false) => return Some(format!("refused: {}", Reason::summary(&reasons))),
            (false, true) => return Some("admitted, and was expected to be refused".into()),
            _ => {}
        }
        let differs = |what: &str, expected: &Option<String>, found: Vec<String>| {
            let expected = expected.as_ref().filter(|expected| !found.contains(expected))?;
            let found = if found.is_empty() { "none".into() } else { listed(found) };
            Some(format!("the {what} is {found}, not {}", quoted(expected)))
        };
        let partition = partition.or(request.partition).map(String::from);
        (differs("class", &self.expected.class, Vec::from_iter(class.map(|name| name.to_string()))))
            .or_else(|| differs("partition", &self.expected.partition, Vec::from_iter(partition)))
            .or_else(|| differs("rule", &self.expected.rule, Reason::rules(&reasons)))
    }
}
