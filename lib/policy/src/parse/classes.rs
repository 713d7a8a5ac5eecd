//! The tables of classes and partitions, and the checks between classes.

use std::collections::BTreeMap;

use sguard_types::text::quoted;
use sguard_types::{ClassName, Mode};
use toml::de::DeValue;

use crate::rules::{self, Key};
use crate::settings::trust::TrustSettings;
use crate::syntax::{Section, named_tables, nearest, value};
use crate::{Class, Partition};

pub type Classes = BTreeMap<ClassName, Class>;

/// The classes, and the class that each account belongs to.
pub fn read_classes(
    files: &mut [Section],
    mode: Mode,
    trust: &TrustSettings,
) -> (Classes, BTreeMap<String, ClassName>) {
    let mut classes = Classes::new();
    let mut tables = Vec::new();
    for (name, mut table) in named_tables(files, "class") {
        match ClassName::new(&name) {
            Ok(name) => {
                let mut class = Class::new(mode);
                for rule in rules::all() {
                    (rule.read)(&mut Key { name: rule.key, table: &mut table, trust }, &mut class);
                }
                classes.insert(name.clone(), class);
                tables.push((name, table));
            }
            Err(message) => table.reject_table(message),
        }
    }
    let mut class_of_account = BTreeMap::new();
    for (name, table) in tables {
        let class = &classes[&name];
        check_reads(&name, &classes, &table);
        for account in &class.accounts {
            let owner = class_of_account.entry(account.clone()).or_insert_with(|| name.clone());
            if *owner != name {
                let account = quoted(account);
                let message = format!("{account} also belongs to class \"{owner}\"; keep one");
                table.reject("accounts", &message);
            }
        }
        table.finish();
    }
    (classes, class_of_account)
}

fn check_reads(name: &ClassName, classes: &Classes, table: &Section) {
    let reader = &classes[name];
    for other in reader.reads.iter().take_while(|_| !table.has_too_many_problems()) {
        let Some(class) = classes.get(other) else {
            table.reject("reads", &no_such_class(other.as_str(), classes));
            continue;
        };
        if class.sensitive && other != name && !reader.protections.confine {
            let message =
                format!("only a confined class may read sensitive \"{other}\"; set confine = true");
            table.reject("reads", &message);
        }
    }
}

pub fn read_partitions(files: &mut [Section]) -> BTreeMap<String, Partition> {
    let read = |(name, mut table): (String, Section)| {
        let region = table.require("region", value::word);
        table.finish();
        Some((name, Partition { region: region? }))
    };
    named_tables(files, "partition").into_iter().filter_map(read).collect()
}

/// The class that a value names.
pub fn reference(value: &DeValue, classes: &Classes) -> Result<ClassName, String> {
    let typed = value::text(value)?.to_lowercase();
    let found = classes.get_key_value(typed.as_str());
    found.map(|(name, _)| name.clone()).ok_or_else(|| no_such_class(&typed, classes))
}

fn no_such_class(typed: &str, classes: &Classes) -> String {
    let remedy = match nearest(typed, classes.keys().map(ClassName::as_str)) {
        Some(meant) => format!("the nearest is \"{meant}\""),
        None => "add a table for it".into(),
    };
    format!("there is no class {}; {remedy}", quoted(typed))
}
