//! A policy that has passed every check of the parser.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;
use sguard_types::{
    ClassName, FileRecords, ImageRules, ImageSettings, Mode, Protections, Requirements, Scratch,
    Size, TimeLimit,
};

use crate::stores::StoreIndex;
use crate::{
    AttestationSettings, AuditSettings, CanarySettings, Check, ConfineSettings, ControllerSettings,
    DataSettings, GpuSettings, GrantSettings, HealthSettings, IncidentSettings, MetricsSettings,
    NetworkSettings, Patterns, PostureSettings, ReportSettings, ScratchSettings, Store,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Policy {
    pub version: u32,
    /// SHA-256 of the file, followed by those that it includes, as `sha256sum` prints it.
    pub digest: String,
    /// For classes that set none, and for jobs that come to no class.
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
    /// Keyed by the account in lower case.
    #[serde(skip)]
    pub(crate) class_of_account: BTreeMap<String, ClassName>,
    #[serde(skip)]
    pub(crate) classes_by_partition: BTreeMap<String, PartitionClasses>,
    #[serde(skip)]
    pub(crate) store_index: StoreIndex,
    #[serde(skip)]
    pub(crate) enforces_any: bool,
}

/// The classes that list a partition, summed up so that no decision has to go through them all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PartitionClasses {
    pub all: BTreeSet<ClassName>,
    /// The first of them that is not sensitive.
    pub ordinary: Option<ClassName>,
    /// The first of them that is enforced.
    pub enforced: Option<ClassName>,
}

impl Policy {
    pub(crate) fn indexed(mut self) -> Self {
        self.enforces_any = self.mode == Mode::Enforce;
        for (name, class) in &self.classes {
            self.enforces_any |= class.mode == Mode::Enforce;
            for partition in &class.partitions {
                let classes = self.classes_by_partition.entry(partition.clone()).or_default();
                classes.all.insert(name.clone());
                if !class.sensitive {
                    classes.ordinary.get_or_insert_with(|| name.clone());
                }
                if class.mode == Mode::Enforce {
                    classes.enforced.get_or_insert_with(|| name.clone());
                }
            }
        }
        self.stores.iter().for_each(|(name, store)| self.store_index.add(name, store));
        self
    }

    /// False while the whole policy is only observed.
    pub fn enforces_any(&self) -> bool {
        self.enforces_any
    }

    pub fn has_accounts(&self) -> bool {
        !self.class_of_account.is_empty()
    }

    pub fn class_of_account(&self, account: &str) -> Option<&ClassName> {
        self.class_of_account.get(&account.trim().to_lowercase())
    }

    pub fn region_of(&self, partition: &str) -> Option<&str> {
        self.partitions.get(&partition.to_lowercase()).map(|partition| partition.region.as_str())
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

    /// What the policy asks for that no node can do, one sentence each.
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
#[non_exhaustive]
pub struct Class {
    pub description: Option<String>,
    pub mode: Mode,
    pub sensitive: bool,
    /// Never empty. The first takes the jobs that name none.
    pub partitions: Vec<String>,
    /// With `users`, who may use the class. If both are `None`, everyone may. No list is empty.
    pub groups: Option<Vec<String>>,
    pub users: Option<Vec<String>>,
    /// A grant of it waits for somebody else to approve.
    pub second_approver: bool,
    /// In lower case, as are `qos` and `regions`.
    pub accounts: Vec<String>,
    pub require_account: bool,
    /// The first takes the jobs that name none.
    pub qos: Option<Vec<String>>,
    pub reads: Vec<ClassName>,
    pub max_time: Option<TimeLimit>,
    pub max_gpus: Option<u32>,
    /// On each node.
    pub max_scratch: Option<Size>,
    /// How much may leave a job on one node, with `console = "terminal"`.
    pub console_limit: Size,
    /// The site keeps its jobs apart on the RDMA fabric, so they may use it with limited egress.
    pub fabric_partitioned: bool,
    pub features: Vec<String>,
    pub nodes: Option<BTreeSet<String>>,
    pub node_requires: Requirements,
    /// `None` allows any container.
    pub images: Option<ImageRules>,
    pub regions: Option<Vec<String>>,
    pub agreement: Option<Agreement>,
    /// For its stores, whichever class the job has.
    pub file_records: FileRecords,
    #[serde(flatten)]
    pub protections: Protections,
}

impl Class {
    pub fn has_members(&self) -> bool {
        self.groups.is_some() || self.users.is_some()
    }

    /// Whether the jobs that its jobs submit keep it.
    pub fn is_inherited(&self) -> bool {
        self.sensitive && self.mode == Mode::Enforce
    }

    /// Whether some nodes of its partitions may be closed to it.
    pub fn restricts_nodes(&self) -> bool {
        self.sensitive || self.nodes.is_some() || !self.features.is_empty()
    }

    /// Whether a job's owner, account and partition are all that its rules look at.
    pub fn is_plain(&self) -> bool {
        let has_limits = self.max_time.is_some() || self.max_gpus.is_some() || self.qos.is_some();
        let is_shaped = self.protections.excludes_others() || !self.protections.mail;
        let restricts_nodes = self.restricts_nodes() || !self.node_requires.is_empty();
        !(restricts_nodes || has_limits || is_shaped || self.agreement.is_some())
    }

    pub fn allows_region(&self, region: Option<&str>) -> bool {
        (self.regions.as_ref())
            .is_none_or(|regions| regions.iter().any(|r| Some(r.as_str()) == region))
    }
}

/// What lets the site hold a class's data, such as a BAA or an ethics approval.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Agreement {
    pub id: String,
    pub expires: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Partition {
    pub region: String,
}
