//! Turns the text of `sguard.toml` into a [`Policy`], or into everything that is wrong with it.

mod classes;
mod stores;

use sguard_types::Mode;

use crate::settings::trust::{TrustSettings, read_images};
use crate::settings::{audit, data, health, programs};
use crate::syntax::{Section, read_files, value};
use crate::{Policy, PolicyError, PolicyText};

/// The limit for all files together. Ten thousand stores take less than a quarter of it.
pub const MAX_POLICY_BYTES: u64 = 4 << 20;

impl PolicyText {
    pub fn parse(&self) -> Result<Policy, PolicyError> {
        read_files(&self.sources().collect::<Vec<_>>(), |files| self.read(files))
    }

    /// The main file is the first. The others hold only classes, stores and partitions.
    fn read(&self, mut files: Vec<Section>) -> Policy {
        let mut digest = ring::digest::Context::new(&ring::digest::SHA256);
        self.sources().for_each(|source| digest.update(source.text.as_bytes()));
        let mode = files[0].get("mode", value::choice).unwrap_or(Mode::Enforce);
        let trust = TrustSettings::read(&mut files[0]);
        let (classes, class_of_account) = classes::read_classes(&mut files, mode, &trust);
        let stores = stores::read_stores(&mut files, &classes);
        let partitions = classes::read_partitions(&mut files);
        let checks = health::read_checks(&mut files[..1]);
        let patterns = data::read_patterns(&mut files[..1]);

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
            version: value::VERSION,
            digest: hex::encode(digest.finish()),
            mode,
            default_class: root.get("default_class", |value| classes::reference(value, &classes)),
            contact: root.get("contact", value::remark).flatten(),
            controller: root
                .table("controller", programs::ControllerSettings::read)
                .unwrap_or_default(),
            scratch: root.table("scratch", programs::ScratchSettings::read).unwrap_or_default(),
            confine: root.table("confine", programs::ConfineSettings::read).unwrap_or_default(),
            network: root.table("network", programs::NetworkSettings::read).unwrap_or_default(),
            gpu: root.table("gpu", programs::GpuSettings::read).unwrap_or_default(),
            health: root.table("health", health::HealthSettings::read).unwrap_or_default(),
            incident: root.table("incident", health::IncidentSettings::read).unwrap_or_default(),
            metrics: root.table("metrics", health::MetricsSettings::read).unwrap_or_default(),
            audit: root.table("audit", audit::AuditSettings::read).unwrap_or_default(),
            report: root.table("report", audit::ReportSettings::read).unwrap_or_default(),
            canary: root.table("canary", audit::CanarySettings::read).unwrap_or_default(),
            grants: root.table("grants", data::GrantSettings::read).unwrap_or_default(),
            data: root.table("data", data::DataSettings::read).unwrap_or_default(),
            images: root.table("images", read_images).unwrap_or_default(),
            posture: trust.posture,
            attestation: trust.attestation,
            patterns,
            checks,
            classes,
            stores,
            partitions,
            class_of_account,
            classes_by_partition: Default::default(),
            store_index: Default::default(),
            enforces_any: false,
        };
        for mut file in files {
            file.get("version", value::version);
            file.finish();
        }
        policy.indexed()
    }
}
