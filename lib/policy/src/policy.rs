//! A policy that has passed every check of the parser.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;

use serde::Serialize;
use sguard_types::{ClassName, ImageSettings, Mode, SHELL_PARTITION, Scratch, Size};

use crate::{
    AttestationSettings, AuditSettings, CanarySettings, Check, Class, ConfineSettings,
    ControllerSettings, DataSettings, GpuSettings, GrantSettings, HealthSettings, IncidentSettings,
    MetricsSettings, NetworkSettings, Owner, Patterns, PostureSettings, ReportSettings,
    ScratchSettings, ShellSettings, Store,
};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Policy {
    pub version: u32,
    /// SHA-256 of the file, followed by those that it includes, as `sha256sum` prints it.
    pub digest: String,
    /// For classes that set no mode, and for jobs whose class cannot be determined.
    pub mode: Mode,
    pub default_class: Option<ClassName>,
    pub contact: Option<String>,
    #[serde(rename = "class")]
    pub classes: BTreeMap<ClassName, Class>,
    #[serde(rename = "store")]
    pub stores: BTreeMap<String, Store>,
    #[serde(rename = "partition")]
    pub partitions: BTreeMap<String, Partition>,
    pub controller: ControllerSettings,
    pub scratch: ScratchSettings,
    pub confine: ConfineSettings,
    pub network: NetworkSettings,
    pub shell: ShellSettings,
    pub gpu: GpuSettings,
    pub health: HealthSettings,
    #[serde(rename = "check")]
    pub checks: BTreeMap<String, Check>,
    pub incident: IncidentSettings,
    pub metrics: MetricsSettings,
    pub audit: AuditSettings,
    pub report: ReportSettings,
    pub canary: CanarySettings,
    pub grants: GrantSettings,
    pub data: DataSettings,
    #[serde(rename = "pattern")]
    pub patterns: Patterns,
    pub posture: PostureSettings,
    pub attestation: Option<AttestationSettings>,
    pub images: ImageSettings,
    #[serde(skip)]
    pub(crate) index: Index,
}

/// Worked out once, so that no decision has to go through all classes or all stores.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Index {
    /// Keyed by the account in lower case.
    pub accounts: BTreeMap<String, ClassName>,
    pub partitions: BTreeMap<String, PartitionClasses>,
    pub store_at: HashMap<OsString, String>,
    pub limited_stores: Vec<String>,
    pub open_stores: BTreeMap<ClassName, Vec<String>>,
    enforces_any: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PartitionClasses {
    pub all: BTreeSet<ClassName>,
    /// The first class that is not sensitive.
    pub ordinary: Option<ClassName>,
    /// The first class that is enforced.
    pub enforced: Option<ClassName>,
}

impl Policy {
    pub(crate) fn indexed(mut self) -> Self {
        self.index.enforces_any = self.mode == Mode::Enforce;
        for (name, class) in &self.classes {
            self.index.enforces_any |= class.mode == Mode::Enforce;
            if class.protections.suit_sessions() {
                let classes = self.index.partitions.entry(SHELL_PARTITION.into()).or_default();
                classes.all.insert(name.clone());
            }
            for partition in &class.partitions {
                let classes = self.index.partitions.entry(partition.clone()).or_default();
                classes.all.insert(name.clone());
                if !class.sensitive {
                    classes.ordinary.get_or_insert_with(|| name.clone());
                }
                if class.mode == Mode::Enforce {
                    classes.enforced.get_or_insert_with(|| name.clone());
                }
            }
        }
        for (name, store) in &self.stores {
            self.index.store_at.insert(store.path.clone().into(), name.clone());
            if store.members.is_limited() {
                self.index.limited_stores.push(name.clone());
            }
            if store.is_open() {
                self.index.open_stores.entry(store.class.clone()).or_default().push(name.clone());
            }
        }
        self
    }

    /// False while the whole policy is only observed.
    pub fn enforces_any(&self) -> bool {
        self.index.enforces_any
    }

    pub fn has_accounts(&self) -> bool {
        !self.index.accounts.is_empty()
    }

    pub fn class_of_account(&self, account: &str) -> Option<&ClassName> {
        self.index.accounts.get(&*in_lower_case(account.trim(), str::to_lowercase))
    }

    pub fn region_of(&self, partition: &str) -> Option<&str> {
        Some(&self.partitions.get(&*in_lower_case(partition, str::to_lowercase))?.region)
    }

    pub(crate) fn usable_classes(&self, owner: Owner) -> Vec<&ClassName> {
        self.classes.iter().filter(|(_, class)| class.admits(owner)).map(|(name, _)| name).collect()
    }

    /// The class's partitions that lie in its regions.
    pub fn usable_partitions<'p>(&'p self, class: &'p Class) -> impl Iterator<Item = &'p str> {
        let is_usable =
            |name: &&str| class.regions.is_none() || class.allows_region(self.region_of(name));
        class.partitions.iter().map(String::as_str).filter(is_usable)
    }

    /// Every Unix group that some class or store is limited to.
    pub fn groups(&self) -> BTreeSet<&str> {
        let lists = self.classes.values().flat_map(|class| &class.groups);
        let of_stores = self.stores.values().flat_map(|store| &store.members.groups);
        lists.flatten().chain(of_stores.flatten()).map(String::as_str).collect()
    }

    pub fn scratch_limit(&self, class: Option<&ClassName>) -> Option<Size> {
        class.and_then(|name| self.classes.get(name)?.max_scratch).or(self.scratch.max_size)
    }

    /// A warning for each class whose scratch no node can make.
    pub fn scratch_warnings(&self) -> Vec<String> {
        let unmet = self.classes.iter().filter(|(name, class)| {
            let (wanted, limit) = (class.protections.scratch, self.scratch_limit(Some(name)));
            wanted > Scratch::Plain && self.scratch.methods_for(wanted, limit).is_empty()
        });
        let cause = "no method under [scratch] gives its kind and size of scratch, so nodes refuse its jobs";
        unmet.map(|(name, _)| format!("class \"{name}\": {cause}")).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Partition {
    pub region: String,
}

/// Applies `lower` only if it could change the name, which spares most decisions an allocation.
pub(crate) fn in_lower_case(name: &str, lower: fn(&str) -> String) -> Cow<'_, str> {
    match name.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
        true => name.into(),
        false => lower(name).into(),
    }
}
