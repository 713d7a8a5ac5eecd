//! `[controller]`, `[scratch]`, `[gpu]`, `[confine]`, `[network]` and `[shell]`, which tune sguard's
//! programs.

use std::path::PathBuf;

use serde::Serialize;
use sguard_types::host_list::HostList;
use sguard_types::text::quoted;
use sguard_types::{Destination, Moment, Scratch, ScratchMethod, Size};
use strum::VariantArray;

use crate::syntax::value::{directory, flag, full_path, list, named, names, nodes, size};
use crate::syntax::{Section, defaults};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ControllerSettings {
    /// How long the plugin trusts facts that `sguard-controld` has not renewed.
    pub snapshot_max_age_seconds: u32,
}

impl ControllerSettings {
    /// Whether a fact from `then` still counts.
    pub fn trusts(&self, then: Moment, now: Moment) -> bool {
        then.age(now).as_secs() < self.snapshot_max_age_seconds.into()
    }
}

impl Default for ControllerSettings {
    fn default() -> Self {
        defaults(controller)
    }
}

pub fn controller(table: &mut Section) -> ControllerSettings {
    let max_age = table.number("snapshot_max_age_seconds", 3..=604_800);
    ControllerSettings { snapshot_max_age_seconds: max_age.unwrap_or(3600) }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ScratchSettings {
    /// The node-local directory that holds each job's scratch.
    pub path: PathBuf,
    /// In the order in which a node tries them.
    pub methods: Vec<ScratchMethod>,
    /// For a class that has no `max_scratch`.
    pub max_size: Option<Size>,
}

impl ScratchSettings {
    /// The methods that give scratch of the `wanted` kind, and can enforce `limit`.
    pub fn methods_for(&self, wanted: Scratch, limit: Option<Size>) -> Vec<ScratchMethod> {
        let fits = |method: &ScratchMethod| {
            method.gives() >= wanted && (limit.is_none() || method.can_limit_size())
        };
        self.methods.iter().copied().filter(fits).collect()
    }
}

impl Default for ScratchSettings {
    fn default() -> Self {
        defaults(scratch)
    }
}

pub fn scratch(table: &mut Section) -> ScratchSettings {
    let all = ScratchMethod::VARIANTS;
    let method = |typed: String| named(&typed, all);
    ScratchSettings {
        path: table.get("path", directory).unwrap_or("/var/lib/sguard/scratch".into()),
        methods: table.get("methods", |it| list(it, method)).unwrap_or(all.into()),
        max_size: table.get("max_size", size),
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct GpuSettings {
    pub wipe_timeout_seconds: u32,
    /// A wipe that reaches less of a GPU's memory fails.
    pub min_coverage_percent: u32,
}

pub fn gpu(table: &mut Section) -> GpuSettings {
    GpuSettings {
        wipe_timeout_seconds: table.number("wipe_timeout_seconds", 1..=3600).unwrap_or(120),
        // The driver's reserve and the wipe's own context take a few percent.
        min_coverage_percent: table.number("min_coverage_percent", 1..=99).unwrap_or(90),
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ConfineSettings {
    /// What confined jobs need to see: automounts to trigger first, and paths under `/run`.
    pub keep: Vec<PathBuf>,
    /// Run confined jobs on a node that swaps in clear text.
    pub allow_swap: bool,
}

pub fn confine(table: &mut Section) -> ConfineSettings {
    ConfineSettings {
        keep: table.get("keep", |value| list(value, full_path)).unwrap_or_default(),
        allow_swap: table.get("allow_swap", flag).unwrap_or(false),
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct NetworkSettings {
    /// A node's name plus a suffix is the node's name on another network.
    pub node_suffixes: Vec<String>,
    /// Names that a job with limited egress can resolve, besides Slurm's hosts and its own nodes.
    pub hostnames: Vec<String>,
}

pub fn network(table: &mut Section) -> NetworkSettings {
    // Version 1 of the policy allows this key. It has no effect: srun can join from any host.
    table.get("login_hosts", |value| list(value, Destination::try_from));
    NetworkSettings {
        node_suffixes: table.get("node_suffixes", names).unwrap_or_default(),
        hostnames: table.get("hostnames", |value| list(value, hostname)).unwrap_or_default(),
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ShellSettings {
    /// The nodes of which `sguard enable` makes the shell partition.
    pub nodes: Option<HostList>,
}

pub fn shell(table: &mut Section) -> ShellSettings {
    ShellSettings { nodes: table.get("nodes", nodes) }
}

fn hostname(typed: String) -> Result<String, String> {
    match typed.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte)) {
        true => Ok(typed),
        false => Err(format!("{} is not a host's name; leave out any port or URL", quoted(&typed))),
    }
}
