//! The cases of `sguard policy test`: made-up jobs, each with the decision that the site expects.

use std::collections::BTreeSet;

use jiff::Timestamp;
use sguard_types::text::{listed, quoted};
use sguard_types::{ClassName, Container, JobOptions};

use crate::syntax::{Section, named_tables, read_files, value};
use crate::{Owner, Policy, PolicyError, Reason, Request, Source, decide};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Case {
    pub name: String,
    user: Option<String>,
    groups: BTreeSet<String>,
    parent: Option<ClassName>,
    job: JobOptions,
    expects_admission: bool,
    expected_class: Option<String>,
    expected_partition: Option<String>,
    expected_rule: Option<String>,
}

impl Case {
    /// How the decision differs from the expected one. Every class is judged as if enforced.
    pub fn failure(&self, policy: &Policy, now: Timestamp) -> Option<String> {
        let owner = Owner::Known { name: self.user.as_deref(), groups: &self.groups };
        let request = Request {
            parent: self.parent.as_ref(),
            is_strict: true,
            ignores_open_stores: true,
            ..Request::of(&self.job, owner, now)
        };
        let (class, partition, reasons) = match decide(policy, &request) {
            Ok(admission) => (admission.name().cloned(), admission.defaults.partition, Vec::new()),
            Err(refusal) => (refusal.class, None, refusal.reasons),
        };
        match (self.expects_admission, reasons.is_empty()) {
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
        (differs("class", &self.expected_class, Vec::from_iter(class.map(|name| name.to_string()))))
            .or_else(|| differs("partition", &self.expected_partition, Vec::from_iter(partition)))
            .or_else(|| differs("rule", &self.expected_rule, Reason::rules(&reasons)))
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
    let verdict = table.require("expect", |it| value::one_of(it, &["admit", "refuse"]));
    let case = Case {
        name,
        user: table.get("user", value::text),
        groups: table.get("groups", value::names).into_iter().flatten().collect(),
        parent: table.get("parent", |value| ClassName::new(&value::text(value)?)),
        job: JobOptions {
            class: table.get("class", value::text),
            account: table.get("account", value::text),
            partition: table.get("partition", value::text),
            qos: table.get("qos", value::text),
            time_limit: table.get("time", value::time_limit),
            gpus: table.number("gpus", 0..=u32::MAX).unwrap_or(0).into(),
            output: table.get("output", value::text),
            container: table.get("image", value::text).map(Container::Image),
            starts_at: table.get("at", value::moment),
            ..JobOptions::default()
        },
        expects_admission: verdict == Some("admit"),
        expected_class: table.get("expect_class", value::word),
        expected_partition: table.get("expect_partition", value::text),
        expected_rule: table.get("expect_rule", value::word),
    };
    table.finish();
    case
}
