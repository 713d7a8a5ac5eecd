//! What tunes sguard's own programs.

use std::path::PathBuf;

use serde::Serialize;
use sguard_types::{Scratch, ScratchMethod, Size};
use strum::VariantArray;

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
    /// In the order in which a node tries them.
    pub methods: Vec<ScratchMethod>,
    /// For a class that has no `max_scratch`.
    pub max_size: Option<Size>,
}

impl ScratchSettings {
    /// Those that will do for `wanted`. Nothing can limit the size of a directory.
    pub fn methods_for(&self, wanted: Scratch, limit: Option<Size>) -> Vec<ScratchMethod> {
        let fits = |method: &ScratchMethod| {
            method.gives() >= wanted && (limit.is_none() || method.can_limit_size())
        };
        self.methods.iter().copied().filter(fits).collect()
    }
}

impl Default for ScratchSettings {
    fn default() -> Self {
        let methods = ScratchMethod::VARIANTS.into();
        Self { path: "/var/lib/sguard/scratch".into(), methods, max_size: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GpuSettings {
    pub wipe_timeout_seconds: u32,
    /// A wipe that reaches less of a GPU's memory fails.
    pub min_coverage_percent: u32,
}

impl Default for GpuSettings {
    fn default() -> Self {
        // The driver's reserve and the wipe's own context take a few percent.
        Self { wipe_timeout_seconds: 120, min_coverage_percent: 90 }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ConfineSettings {
    /// What confined jobs need to see: automounts to trigger first, and paths under `/run`.
    pub keep: Vec<PathBuf>,
    /// Run confined jobs on a node that swaps in clear text.
    pub allow_swap: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct NetworkSettings {
    /// Added to a node's name, each gives its name on a further network.
    pub node_suffixes: Vec<String>,
    /// What a job with limited egress can look up, besides Slurm's hosts and its own nodes.
    pub hostnames: Vec<String>,
}
