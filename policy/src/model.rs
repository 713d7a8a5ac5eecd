//! A policy that has passed every check of the parser.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::text::{listed, quoted};
use crate::{Protections, Scratch, TimeLimit};

/// Lower-case, and safe in a path, a comment or an environment variable.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ClassName(String);

impl ClassName {
    pub fn new(typed: &str) -> Result<Self, String> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if (1..=64).contains(&typed.len()) && typed.bytes().all(allowed) {
            return Ok(Self(typed.to_ascii_lowercase()));
        }
        Err(format!(
            "{} cannot name a class; use up to 64 letters, digits, \"-\" and \"_\"",
            quoted(typed)
        ))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for ClassName {
    type Error = String;

    fn try_from(typed: String) -> Result<Self, String> {
        Self::new(&typed)
    }
}

impl AsRef<str> for ClassName {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for ClassName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ClassName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Enforce,
    /// Decide and record, but leave every job as it is.
    Observe,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Enforce => "enforce",
            Self::Observe => "observe",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Policy {
    pub version: u32,
    /// SHA-256 of the file, as `sha256sum` prints it.
    pub digest: String,
    pub mode: Mode,
    pub default_class: Option<ClassName>,
    pub contact: Option<String>,
    #[serde(rename = "class")]
    pub classes: BTreeMap<ClassName, Class>,
    #[serde(rename = "store")]
    pub stores: BTreeMap<String, Store>,
    pub controller: ControllerSettings,
    pub scratch: ScratchSettings,
    pub gpu: GpuSettings,
    pub health: HealthSettings,
    /// Keyed by the account in lower case.
    #[serde(skip)]
    pub(crate) class_of_account: BTreeMap<String, ClassName>,
}

impl Policy {
    /// Every Unix group that some class is limited to.
    pub fn groups(&self) -> BTreeSet<&str> {
        let lists = self.classes.values().flat_map(|class| &class.groups);
        lists.flatten().map(String::as_str).collect()
    }

    /// What the policy asks for that this release does not do, one sentence each.
    pub fn shortfalls(&self) -> Vec<String> {
        let mut shortfalls = Vec::new();
        for (name, class) in &self.classes {
            let keys = class.protections.not_enforced();
            if !keys.is_empty() {
                let keys = listed(keys);
                shortfalls.push(format!("class \"{name}\": this release does not enforce {keys}"));
            }
            if class.protections.scratch == Scratch::Memory {
                shortfalls.push(format!(
                    "class \"{name}\": this release has no scratch in memory, so nodes refuse its jobs"
                ));
            }
        }
        if !self.stores.is_empty() {
            let stores = listed(self.stores.keys());
            shortfalls.push(format!("this release does not hide or guard stores ({stores})"));
        }
        shortfalls
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Class {
    pub description: Option<String>,
    pub sensitive: bool,
    /// Never empty. The first takes the jobs that name none.
    pub partitions: Vec<String>,
    /// `None` admits everyone. A list is never empty.
    pub groups: Option<Vec<String>>,
    pub accounts: Vec<String>,
    pub reads: Vec<ClassName>,
    pub max_time: Option<TimeLimit>,
    #[serde(flatten)]
    pub protections: Protections,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Store {
    pub path: PathBuf,
    pub class: ClassName,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ControllerSettings {
    /// How long the plugin trusts facts that `sguard-controld` has not renewed.
    pub snapshot_max_age_seconds: u32,
}

impl Default for ControllerSettings {
    fn default() -> Self {
        Self { snapshot_max_age_seconds: 3600 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ScratchSettings {
    /// The node-local directory that holds each job's scratch.
    pub path: PathBuf,
}

impl Default for ScratchSettings {
    fn default() -> Self {
        Self { path: "/var/lib/sguard/scratch".into() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GpuSettings {
    pub wipe_timeout_seconds: u32,
}

impl Default for GpuSettings {
    fn default() -> Self {
        Self { wipe_timeout_seconds: 120 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct HealthSettings {
    /// Takes the place of each GPU's own slowdown temperature.
    pub max_celsius: Option<u32>,
    pub driver_timeout_seconds: u32,
}

impl Default for HealthSettings {
    fn default() -> Self {
        Self { max_celsius: None, driver_timeout_seconds: 20 }
    }
}
