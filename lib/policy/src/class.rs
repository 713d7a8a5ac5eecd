//! A data class: the values of a `[class.NAME]` table. What each key does is under `rules/`.

use jiff::Timestamp;
use serde::Serialize;
use sguard_types::host_list::HostList;
use sguard_types::{
    ClassName, Destination, FileRecords, ImageRules, Mode, Protections, Requirement, Requirements,
    SHELL_PARTITION, Size, TimeLimit,
};

use crate::Owner;

/// Each field is named as its key, here and in JSON output.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Class {
    pub description: Option<String>,
    pub mode: Mode,
    pub sensitive: bool,
    /// Never empty. The first is the default.
    pub partitions: Vec<String>,
    /// With `users`, who may use the class. If both are `None`, everyone may. No list is empty.
    pub groups: Option<Vec<String>>,
    pub users: Option<Vec<String>>,
    pub second_approver: bool,
    /// In lower case, as are `qos` and `regions`.
    pub accounts: Vec<String>,
    pub require_account: bool,
    /// The first is the default.
    pub qos: Option<Vec<String>>,
    pub reads: Vec<ClassName>,
    pub max_time: Option<TimeLimit>,
    pub max_gpus: Option<u32>,
    /// For one job on one node.
    pub max_scratch: Option<Size>,
    /// How much output may leave a job on one node, with `console = "terminal"`.
    pub console_limit: Size,
    /// The hosts that show a job's web pages to its owner. What a job sends them counts as console.
    pub web_proxies: Vec<Destination>,
    /// The site keeps jobs apart on the RDMA fabric, so jobs with limited egress may use RDMA.
    pub fabric_partitioned: bool,
    pub features: Vec<String>,
    pub nodes: Option<HostList>,
    pub node_requires: Requirements,
    /// `None` allows any container.
    pub images: Option<ImageRules>,
    pub regions: Option<Vec<String>>,
    pub agreement: Option<Agreement>,
    /// Applies to this class's stores, whichever class the job has.
    pub file_records: FileRecords,
    #[serde(flatten)]
    pub protections: Protections,
    /// The positions of the rules that the class does not set. A decision skips their checks, as
    /// slurmctld runs it on cold caches. So the other fields must not change after the parse.
    #[serde(skip)]
    pub(crate) unset_rules: Vec<usize>,
}

pub(crate) type Named<'p> = (&'p ClassName, &'p Class);

/// What lets the site hold a class's data, such as a BAA or an ethics approval.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Agreement {
    pub id: String,
    pub expires: Timestamp,
}

impl Class {
    pub fn has_members(&self) -> bool {
        self.groups.is_some() || self.users.is_some()
    }

    /// Whether `owner` may use the class without a grant.
    pub fn admits(&self, owner: Owner) -> bool {
        match owner {
            _ if !self.has_members() => true,
            Owner::CheckedByController => true,
            Owner::Unknown => false,
            Owner::Known { name, groups } => {
                self.groups.iter().flatten().any(|group| groups.contains(group))
                    || self.users.iter().flatten().any(|user| Some(user.as_str()) == name)
            }
        }
    }

    /// Whether a job that is submitted from inside a job of this class gets this class too.
    pub fn is_inherited(&self) -> bool {
        self.sensitive && self.mode == Mode::Enforce
    }

    pub fn has_partition(&self, name: &str) -> bool {
        self.partitions.iter().any(|own| own == name)
            || name == SHELL_PARTITION && self.protections.suit_sessions()
    }

    /// Whether some nodes of the class's partitions may be closed to the class.
    pub fn restricts_nodes(&self) -> bool {
        self.sensitive || self.nodes.is_some() || !self.features.is_empty()
    }

    /// Whether a node's features or GPUs matter to the class's rules, and not only its partitions.
    pub fn needs_node_facts(&self) -> bool {
        !self.features.is_empty() || self.max_gpus.is_some()
    }

    pub fn allows_region(&self, region: Option<&str>) -> bool {
        (self.regions.as_ref())
            .is_none_or(|regions| regions.iter().any(|r| Some(r.as_str()) == region))
    }

    pub fn enforces_node_requirements(&self) -> bool {
        self.mode == Mode::Enforce && !self.node_requires.is_empty()
    }

    /// The entries of `node_requires` that a node lacks, given those that it has `met`.
    pub fn unmet_by(&self, met: Option<&Requirements>) -> Vec<Requirement> {
        let is_met = |it: &Requirement| met.is_some_and(|met| met.contains(it));
        self.node_requires.iter().copied().filter(|it| !is_met(it)).collect()
    }
}
