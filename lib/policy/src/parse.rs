//! Turns the text of `sguard.toml` into a [`Policy`], or into everything that is wrong with it.

use std::collections::BTreeMap;

use sguard_types::text::quoted;
use sguard_types::{ClassName, Mode};

use crate::policy::Index;
use crate::settings::{audit, data, health, programs, trust};
use crate::store::read_stores;
use crate::syntax::{Section, named_tables, read_files, value};
use crate::{Class, Partition, Policy, PolicyError, PolicyText};

/// The limit for all files together. Ten thousand stores take less than a quarter of it.
pub const MAX_POLICY_BYTES: u64 = 4 << 20;

impl PolicyText {
    pub fn parse(&self) -> Result<Policy, PolicyError> {
        read_files(&self.sources().collect::<Vec<_>>(), |files| self.read(files))
    }

    /// The main file is the first. The others hold only classes, stores and partitions.
    fn read(&self, mut files: Vec<Section>) -> Policy {
        let root = &mut files[0];
        let mut policy = Policy {
            version: value::VERSION,
            digest: self.digest(),
            mode: root.get("mode", value::choice).unwrap_or(Mode::Enforce),
            contact: root.get("contact", value::remark).flatten(),
            posture: root.settings("posture", trust::posture),
            attestation: root.table("attestation", trust::attestation).flatten(),
            controller: root.settings("controller", programs::controller),
            scratch: root.settings("scratch", programs::scratch),
            confine: root.settings("confine", programs::confine),
            network: root.settings("network", programs::network),
            shell: root.settings("shell", programs::shell),
            gpu: root.settings("gpu", programs::gpu),
            health: root.settings("health", health::health),
            incident: root.settings("incident", health::incident),
            metrics: root.settings("metrics", health::metrics),
            audit: root.settings("audit", audit::audit),
            report: root.settings("report", audit::report),
            canary: root.settings("canary", audit::canary),
            grants: root.settings("grants", data::grants),
            data: root.settings("data", data::data),
            images: root.settings("images", trust::images),
            checks: health::checks(&mut files[..1]),
            patterns: data::patterns(&mut files[..1]),
            partitions: read_partitions(&mut files),
            // The rest depends on the settings, or on the classes.
            classes: BTreeMap::new(),
            stores: BTreeMap::new(),
            default_class: None,
            index: Index::default(),
        };
        read_classes(&mut files, &mut policy);
        policy.stores = read_stores(&mut files, &policy.classes);

        let root = &mut files[0];
        policy.default_class =
            root.get("default_class", |it| value::class(&value::word(it)?, &policy.classes));
        root.expect("version");
        if policy.classes.is_empty() {
            root.expect("class");
        }
        root.get("include", |value| match (value::text(value)?, &self.included) {
            (_, Some(_)) => Ok(()),
            (_, None) => Err("the folder was not read; put this line above the first table".into()),
        });
        for mut file in files {
            file.get("version", value::version);
            file.finish();
        }
        policy.indexed()
    }
}

/// Adds the classes to `policy`, and the class that each account belongs to.
fn read_classes(files: &mut [Section], policy: &mut Policy) {
    let mut tables = Vec::new();
    for (name, mut table) in named_tables(files, "class") {
        match ClassName::new(&name) {
            Ok(name) => {
                policy.classes.insert(name.clone(), Class::read(&mut table, policy));
                tables.push((name, table));
            }
            Err(message) => table.reject_table(message),
        }
    }
    for (name, table) in tables {
        check_reads(&name, &policy.classes, &table);
        for account in &policy.classes[&name].accounts {
            let owner = policy.index.accounts.entry(account.clone()).or_insert(name.clone());
            if *owner != name {
                let account = quoted(account);
                let message = format!("{account} also belongs to class \"{owner}\"; keep one");
                table.reject("accounts", &message);
            }
        }
        table.finish();
    }
}

fn check_reads(name: &ClassName, classes: &BTreeMap<ClassName, Class>, table: &Section) {
    let reader = &classes[name];
    for other in reader.reads.iter().take_while(|_| !table.has_too_many_problems()) {
        if let Err(message) = value::class(other.as_str(), classes) {
            table.reject("reads", &message);
        } else if classes[other].sensitive && other != name && !reader.protections.confine {
            let message =
                format!("only a confined class may read sensitive \"{other}\"; set confine = true");
            table.reject("reads", &message);
        }
    }
}

fn read_partitions(files: &mut [Section]) -> BTreeMap<String, Partition> {
    let read = |(name, mut table): (String, Section)| {
        let region = table.require("region", value::word);
        table.finish();
        Some((name, Partition { region: region? }))
    };
    named_tables(files, "partition").into_iter().filter_map(read).collect()
}
