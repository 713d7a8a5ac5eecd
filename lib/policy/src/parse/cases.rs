//! A site's file of expected decisions.

use sguard_types::ClassName;

use super::section::{Section, named_tables, read_files};
use super::{PolicyError, Source, value, version};
use crate::{Case, Expected};

pub fn parse_cases(source: &Source) -> Result<Vec<Case>, PolicyError> {
    read_files(&[source], |mut files| {
        let cases = named_tables(&mut files, "case").into_iter().map(read_case).collect();
        for mut file in files {
            file.require("version", version);
            file.expect("case");
            file.finish();
        }
        cases
    })
}

fn read_case((name, mut table): (String, Section)) -> Case {
    let verdict = |is_admitted| if is_admitted { "admit" } else { "refuse" };
    let is_admitted =
        table.require("expect", |value| value::choice(value, &[true, false], verdict));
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
        gpus: table.get("gpus", |value| value::integer(value, 0..=u32::MAX)).unwrap_or(0),
        output: table.get("output", value::text),
        image: table.get("image", value::text),
        at: table.get("at", value::moment),
        expected: Expected {
            is_admitted: is_admitted.unwrap_or(false),
            class: table.get("expect_class", value::word),
            partition: table.get("expect_partition", value::text),
            rule: table.get("expect_rule", value::word),
        },
    };
    table.finish();
    case
}
