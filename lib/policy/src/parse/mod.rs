//! Turns the text of `sguard.toml` into a [`Policy`], or into everything that is wrong with it.

mod cases;
mod classes;
mod governance;
mod health;
mod problem;
mod section;
mod settings;
mod source;
mod stores;
mod trust;
mod value;

use std::collections::BTreeMap;

use toml::de::DeValue;

pub use self::cases::parse_cases;
pub use self::problem::{PolicyError, Problem};
use self::section::Section;
pub use self::source::{Place, PolicyText, Source};
use crate::Policy;
use sguard_types::Mode;

/// For all files together. Ten thousand stores take less than a quarter of this.
pub const MAX_POLICY_BYTES: u64 = 4 << 20;

const VERSION: u32 = 1;

impl PolicyText {
    pub fn parse(&self) -> Result<Policy, PolicyError> {
        section::read_files(&self.sources().collect::<Vec<_>>(), |files| self.read(files))
    }

    /// The main file is the first. The others hold only classes, stores and partitions.
    fn read(&self, mut files: Vec<Section>) -> Policy {
        let mut digest = ring::digest::Context::new(&ring::digest::SHA256);
        self.sources().for_each(|source| digest.update(source.text.as_bytes()));
        let mode = files[0].get("mode", value::mode).unwrap_or(Mode::Enforce);
        let grounds = trust::Grounds::read(&mut files[0]);
        let (classes, class_of_account) = classes::read_classes(&mut files, mode, &grounds);
        let stores = stores::read_stores(&mut files, &classes);
        let partitions = classes::read_partitions(&mut files);
        let checks = health::checks(&mut files[..1]);
        let patterns = governance::patterns(&mut files[..1]);

        let root = &mut files[0];
        root.expect("version");
        if classes.is_empty() {
            root.expect("class");
        }
        root.get("include", |value| match (value::text(value)?, &self.included) {
            (_, Some(_)) => Ok(()),
            (_, None) => Err("the folder was not read; put this line above the first table".into()),
        });
        let policy = Policy {
            version: VERSION,
            digest: hex::encode(digest.finish()),
            mode,
            default_class: root.get("default_class", |value| classes::reference(value, &classes)),
            contact: root.get("contact", value::remark).flatten(),
            controller: root.table("controller", settings::controller).unwrap_or_default(),
            scratch: root.table("scratch", settings::scratch).unwrap_or_default(),
            confine: root.table("confine", settings::confine).unwrap_or_default(),
            network: root.table("network", settings::network).unwrap_or_default(),
            gpu: root.table("gpu", settings::gpu).unwrap_or_default(),
            health: root.table("health", health::health).unwrap_or_default(),
            incident: root.table("incident", health::incident).unwrap_or_default(),
            metrics: root.table("metrics", health::metrics).unwrap_or_default(),
            audit: root.table("audit", settings::audit).unwrap_or_default(),
            report: root.table("report", settings::report).unwrap_or_default(),
            canary: root.table("canary", settings::canary).unwrap_or_default(),
            grants: root.table("grants", governance::grants).unwrap_or_default(),
            data: root.table("data", governance::data).unwrap_or_default(),
            images: root.table("images", trust::image_settings).unwrap_or_default(),
            posture: grounds.posture,
            attestation: grounds.attestation,
            patterns,
            checks,
            classes,
            stores,
            partitions,
            class_of_account,
            classes_by_partition: BTreeMap::new(),
            store_index: Default::default(),
            enforces_any: false,
        };
        for mut file in files {
            file.get("version", version);
            file.finish();
        }
        policy.indexed()
    }
}

fn version(value: &DeValue) -> Result<(), String> {
    match value::integer(value, 0..=u32::MAX)? {
        VERSION => Ok(()),
        other => Err(format!("this sguard reads version {VERSION}, not {other}")),
    }
}
