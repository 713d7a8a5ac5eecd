//! What tunes sguard's own programs.

use std::path::PathBuf;

use serde::Serialize;

use crate::Destination;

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
    /// Where srun may run, besides the host that a job was submitted from.
    pub login_hosts: Vec<Destination>,
}
