//! What tunes sguard's own programs.

use std::path::PathBuf;

use serde::Serialize;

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
