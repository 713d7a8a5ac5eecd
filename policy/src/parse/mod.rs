//! Turns the text of `sguard.toml` into a [`Policy`], or into everything that is wrong with it.

mod classes;
mod problem;
mod section;
mod settings;
mod value;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use toml::de::DeTable;

use self::problem::Problems;
pub use self::problem::{PolicyError, Problem};
use self::section::Section;
use crate::{Mode, Policy};

/// Ten thousand stores take less than a quarter of this.
pub const MAX_POLICY_BYTES: u64 = 4 << 20;

const VERSION: u32 = 1;

/// A policy file that has been read but not yet parsed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PolicyText {
    pub file: PathBuf,
    pub text: String,
}

impl PolicyText {
    pub fn parse(&self) -> Result<Policy, PolicyError> {
        let problems = Problems::default();
        let policy = match DeTable::parse(&self.text) {
            Ok(document) => Some(self.read(Section::root(document.get_ref(), &problems))),
            Err(error) => {
                problems.add_syntax_error(&self.text, &error);
                None
            }
        };
        match policy {
            Some(policy) if problems.is_empty() => Ok(policy),
            _ => Err(problems.into_error(self)),
        }
    }

    fn read(&self, mut root: Section) -> Policy {
        let digest = ring::digest::digest(&ring::digest::SHA256, self.text.as_bytes());
        let version = root.require("version", |value| match value::integer(value, 0..=u32::MAX)? {
            VERSION => Ok(VERSION),
            other => Err(format!("this sguard reads version {VERSION}, not {other}")),
        });
        let modes = [Mode::Enforce, Mode::Observe];
        let (classes, class_of_account) = classes::read_classes(&mut root);
        let policy = Policy {
            version: version.unwrap_or(VERSION),
            digest: hex::encode(digest),
            mode: (root.get("mode", |value| value::choice(value, &modes, Mode::name)))
                .unwrap_or(Mode::Enforce),
            default_class: root.get("default_class", |value| classes::reference(value, &classes)),
            contact: root.get("contact", value::remark).flatten(),
            stores: classes::read_stores(&mut root, &classes),
            controller: root.table("controller", settings::controller),
            scratch: root.table("scratch", settings::scratch),
            gpu: root.table("gpu", settings::gpu),
            health: root.table("health", settings::health),
            classes,
            class_of_account,
        };
        root.finish();
        policy
    }
}
