//! The cases of `sguard policy test`: made-up jobs, each with the decision that the site expects.

use std::collections::BTreeSet;

use jiff::Timestamp;
use sguard_types::text::{listed, quoted};
use sguard_types::{ClassName, Container, TimeLimit};
use strum::{IntoStaticStr, VariantArray};

use crate::syntax::{Section, named_tables, read_files, value};
use crate::{Owner, Paths, Policy, PolicyError, Reason, Request, Source, decide};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Case {
    pub name: String,
    user: Option<String>,
    groups: BTreeSet<String>,
    class: Option<String>,
    account: Option<String>,
    parent: Option<ClassName>,
    partition: Option<String>,
    qos: Option<String>,
    time: Option<TimeLimit>,
    gpus: u32,
    output: Option<String>,
    image: Option<String>,
    at: Option<Timestamp>,
    expected: Expected,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Expected {
    is_admitted: bool,
    class: Option<String>,
    partition: Option<String>,
    rule: Option<String>,
}

#[derive(Clone, Copy, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
enum Verdict {
    Admit,
    Refuse,
}

impl Case {
    /// How the decision differs from the expected one. Every class is judged as if enforced.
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

/// Reads a site's file of `[case.NAME]` tables.
pub fn parse_cases(source: &Source) -> Result<Vec<Case>, PolicyError> {
    read_files(&[source], |mut files| {
        let cases = named_tables(&mut files, "case").into_iter().map(read_case).collect();
        for mut file in files {
            file.require("version", value::version);
            file.expect("case");
            file.finish();
        }
        cases
    })
}

fn read_case((name, mut table): (String, Section)) -> Case {
    let verdict = table.require("expect", value::choice::<Verdict>);
    let case = Case {
        name,
        user: table.get("user", value::text),
        groups: table.get("groups", value::names).into_iter().flatten().collect(),
        class: table.get("class", value::text),
        account: table.get("account", value::text),
        parent: table.get("parent", |value| ClassName::new(&value::text(value)?)),
        partition: table.get("partition", value::text),
        qos: table.get("qos", value::text),
        time: table.get("time", value::time_limit),
        gpus: table.number("gpus", 0..=u32::MAX).unwrap_or(0),
        output: table.get("output", value::text),
        image: table.get("image", value::text),
        at: table.get("at", value::moment),
        expected: Expected {
            is_admitted: matches!(verdict, Some(Verdict::Admit)),
            class: table.get("expect_class", value::word),
            partition: table.get("expect_partition", value::text),
            rule: table.get("expect_rule", value::word),
        },
    };
    table.finish();
    case
}
