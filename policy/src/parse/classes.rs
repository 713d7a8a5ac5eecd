//! The `[class.NAME]` and `[store.NAME]` tables, and the rules that hold between them.

use std::collections::BTreeMap;

use toml::de::DeValue;

use super::section::Section;
use super::value;
use crate::text::{nearest, quoted};
use crate::{Class, ClassName, Egress, Isolation, Protections, Scratch, Store, TimeLimit};

type Classes = BTreeMap<ClassName, Class>;

/// The classes, and which of them each account belongs to.
pub fn read_classes(root: &mut Section) -> (Classes, BTreeMap<String, ClassName>) {
    root.expect("class");
    let mut classes = Classes::new();
    let mut tables = Vec::new();
    for (name, mut table) in root.named_tables("class") {
        match ClassName::new(&name) {
            Ok(name) => {
                classes.insert(name.clone(), read_class(&mut table));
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

fn read_class(table: &mut Section) -> Class {
    let sensitive = table.get("sensitive", value::flag).unwrap_or(false);
    let partitions =
        table.require("partitions", |value| some_names(value, "name at least one partition"));
    let accounts = table.get("accounts", value::names).unwrap_or_default();
    Class {
        description: table.get("description", value::remark).flatten(),
        sensitive,
        partitions: partitions.unwrap_or_default(),
        groups: table.get("groups", |value| {
            some_names(value, "name a group, or leave the key out to admit everyone")
        }),
        accounts: accounts.iter().map(|account| account.to_lowercase()).collect(),
        reads: (table.get("reads", |value| value::list(value, ClassName::try_from)))
            .unwrap_or_default(),
        max_time: table.get("max_time", time_limit),
        protections: read_protections(table, sensitive),
    }
}

fn read_protections(table: &mut Section, sensitive: bool) -> Protections {
    let base = if sensitive { Protections::SENSITIVE } else { Protections::ORDINARY };
    let isolation =
        table.get("isolation", |value| value::choice(value, &Isolation::ALL, Isolation::name));
    let scratch = table.get("scratch", |value| value::choice(value, &Scratch::ALL, Scratch::name));
    let protections = Protections {
        isolation: isolation.unwrap_or(base.isolation),
        confine: table.get("confine", value::flag).unwrap_or(base.confine),
        scratch: scratch.unwrap_or(base.scratch),
        gpu_wipe: table.get("gpu_wipe", value::flag).unwrap_or(base.gpu_wipe),
        egress: table.get("egress", egress).unwrap_or(base.egress),
        mail: table.get("mail", value::flag).unwrap_or(base.mail),
    };
    if protections.egress != Egress::Any && !protections.needs_whole_nodes() {
        let message = "a class with limited egress cannot share nodes; \
                       set isolation to \"node\" or \"class\", or egress to \"any\"";
        table.reject("isolation", message);
    }
    protections
}

fn check_reads(name: &ClassName, classes: &Classes, table: &Section) {
    let reader = &classes[name];
    for other in reader.reads.iter().take_while(|_| !table.is_hopeless()) {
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

pub fn read_stores(root: &mut Section, classes: &Classes) -> BTreeMap<String, Store> {
    let mut stores = BTreeMap::new();
    let mut store_at = BTreeMap::new();
    for (name, mut table) in root.named_tables("store") {
        if table.is_hopeless() {
            break;
        }
        let path = table.require("path", value::directory);
        let class = table.require("class", |value| reference(value, classes));
        if let Some((path, class)) = path.zip(class) {
            if let Some(twin) = store_at.insert(path.clone(), name.clone()) {
                table.reject("path", &format!("store {} has it too; keep one", quoted(&twin)));
            }
            stores.insert(name, Store { path, class });
        }
        table.finish();
    }
    stores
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

fn some_names(value: &DeValue, remedy: &str) -> Result<Vec<String>, String> {
    Some(value::names(value)?)
        .filter(|names| !names.is_empty())
        .ok_or_else(|| format!("the list is empty; {remedy}"))
}

fn time_limit(value: &DeValue) -> Result<TimeLimit, String> {
    match value {
        DeValue::Integer(_) => value::integer(value, 1..=u32::MAX)?.to_string().parse(),
        _ => value::text(value)?.parse(),
    }
}

fn egress(value: &DeValue) -> Result<Egress, String> {
    match value.as_str() {
        Some(word) if word.trim().eq_ignore_ascii_case("any") => Ok(Egress::Any),
        Some(_) => Err("write \"any\", or a list like [] or [\"10.2.0.0/16:443\"]".into()),
        None => value::list(value, TryFrom::try_from).map(Egress::Only),
    }
}
