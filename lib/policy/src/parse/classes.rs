//! The tables of classes and partitions, and the rules that hold between them.

use std::collections::BTreeMap;

use sguard_types::text::quoted;
use sguard_types::{
    ClassName, Console, Egress, FileRecords, Isolation, Mode, Protections, Scratch,
};
use strum::VariantArray;
use toml::de::DeValue;

use super::section::{Section, named_tables};
use super::trust::{Grounds, image_rules};
use super::value;
use crate::{Agreement, Class, Partition, nearest};

pub type Classes = BTreeMap<ClassName, Class>;

/// The classes, and which of them each account belongs to.
pub fn read_classes(
    files: &mut [Section],
    mode: Mode,
    grounds: &Grounds,
) -> (Classes, BTreeMap<String, ClassName>) {
    let mut classes = Classes::new();
    let mut tables = Vec::new();
    for (name, mut table) in named_tables(files, "class") {
        match ClassName::new(&name) {
            Ok(name) => {
                classes.insert(name.clone(), read_class(&mut table, mode, grounds));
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

fn read_class(table: &mut Section, mode: Mode, grounds: &Grounds) -> Class {
    let sensitive = table.get("sensitive", value::flag).unwrap_or(false);
    let partitions =
        table.require("partitions", |value| some_names(value, "name at least one partition"));
    let mut list = |key, otherwise: &str| {
        table.get(key, |value| {
            some_names(value, &format!("name one, or leave the key out to {otherwise}"))
        })
    };
    let (groups, users) = (list("groups", "admit everyone"), list("users", "go by groups alone"));
    let (qos, regions) = (list("qos", "allow any"), list("regions", "allow any"));
    let class = Class {
        description: table.get("description", value::remark).flatten(),
        mode: table.get("mode", value::mode).unwrap_or(mode),
        sensitive,
        partitions: partitions.unwrap_or_default(),
        groups,
        users,
        second_approver: table.get("second_approver", value::flag).unwrap_or(false),
        accounts: table.get("accounts", value::names).map(lower_case).unwrap_or_default(),
        require_account: table.get("require_account", value::flag).unwrap_or(false),
        qos: qos.map(lower_case),
        reads: (table.get("reads", |value| value::list(value, ClassName::try_from)))
            .unwrap_or_default(),
        max_time: table.get("max_time", value::time_limit),
        max_gpus: table.get("max_gpus", |value| value::integer(value, 0..=1_000_000)),
        max_scratch: table.get("max_scratch", value::size),
        console_limit: table.get("console_limit", value::size).unwrap_or(Console::DEFAULT_LIMIT),
        fabric_partitioned: table.get("fabric_partitioned", value::flag).unwrap_or(false),
        features: table.get("features", |value| value::list(value, feature)).unwrap_or_default(),
        nodes: table.get("nodes", value::nodes).map(|nodes| nodes.into_iter().collect()),
        node_requires: (table.get("node_requires", |value| grounds.requirements(value)))
            .unwrap_or_default(),
        images: table.table("images", image_rules),
        regions: regions.map(lower_case),
        agreement: table.table("agreement", read_agreement).flatten(),
        file_records: table
            .get("file_records", |value| {
                value::choice(value, FileRecords::VARIANTS, FileRecords::name)
            })
            .unwrap_or(FileRecords::None),
        protections: read_protections(table, sensitive),
    };
    if class.require_account && class.accounts.is_empty() {
        table.reject("require_account", "the class has no accounts; add `accounts`");
    }
    class
}

pub fn lower_case(names: Vec<String>) -> Vec<String> {
    names.iter().map(|name| name.to_lowercase()).collect()
}

/// It becomes part of the job's constraint, where punctuation has a meaning.
fn feature(name: String) -> Result<String, String> {
    match name.contains(|c: char| "&|,*[]()".contains(c) || c.is_whitespace()) {
        true => {
            Err(format!("{} is not one feature; list each that a node must have", quoted(&name)))
        }
        false => Ok(name),
    }
}

fn read_agreement(table: &mut Section) -> Option<Agreement> {
    let (id, expires) = (table.require("id", value::text), table.require("expires", value::moment));
    Some(Agreement { id: id?, expires: expires? })
}

fn read_protections(table: &mut Section, sensitive: bool) -> Protections {
    let base = if sensitive { Protections::SENSITIVE } else { Protections::ORDINARY };
    let isolation =
        table.get("isolation", |value| value::choice(value, Isolation::VARIANTS, Isolation::name));
    let scratch =
        table.get("scratch", |value| value::choice(value, Scratch::VARIANTS, Scratch::name));
    let protections = Protections {
        isolation: isolation.unwrap_or(base.isolation),
        confine: table.get("confine", value::flag).unwrap_or(base.confine),
        scratch: scratch.unwrap_or(base.scratch),
        gpu_wipe: table.get("gpu_wipe", value::flag).unwrap_or(base.gpu_wipe),
        egress: table.get("egress", egress).unwrap_or(base.egress),
        ingress: (table.get("ingress", |value| value::list(value, TryFrom::try_from)))
            .unwrap_or_default(),
        mail: table.get("mail", value::flag).unwrap_or(base.mail),
        console: (table
            .get("console", |value| value::choice(value, Console::VARIANTS, Console::name)))
        .unwrap_or(base.console),
    };
    if protections.egress == Egress::Any && !protections.ingress.is_empty() {
        table.reject("ingress", "with egress \"any\" everyone may connect; set egress to a list");
    }
    if protections.egress != Egress::Any && !protections.excludes_others() {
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

pub fn some_names(value: &DeValue, remedy: &str) -> Result<Vec<String>, String> {
    Some(value::names(value)?)
        .filter(|names| !names.is_empty())
        .ok_or_else(|| format!("the list is empty; {remedy}"))
}

fn egress(value: &DeValue) -> Result<Egress, String> {
    match value.as_str() {
        Some(word) if word.trim().eq_ignore_ascii_case("any") => Ok(Egress::Any),
        Some(_) => Err("write \"any\", or a list like [] or [\"10.2.0.0/16:443\"]".into()),
        None => value::list(value, TryFrom::try_from).map(Egress::Only),
    }
}
