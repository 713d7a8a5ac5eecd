//! The tables that tune sguard's own programs.

use super::section::Section;
use super::value::{directory, integer};
use crate::{ControllerSettings, GpuSettings, HealthSettings, ScratchSettings};

pub fn controller(table: &mut Section) -> ControllerSettings {
    let max_age = table.get("snapshot_max_age_seconds", |value| integer(value, 3..=604_800));
    let default = ControllerSettings::default();
    ControllerSettings {
        snapshot_max_age_seconds: max_age.unwrap_or(default.snapshot_max_age_seconds),
    }
}

pub fn scratch(table: &mut Section) -> ScratchSettings {
    (table.get("path", directory)).map_or_else(Default::default, |path| ScratchSettings { path })
}

pub fn gpu(table: &mut Section) -> GpuSettings {
    let timeout = table.get("wipe_timeout_seconds", |value| integer(value, 1..=3600));
    timeout.map_or_else(Default::default, |seconds| GpuSettings { wipe_timeout_seconds: seconds })
}

pub fn health(table: &mut Section) -> HealthSettings {
    let timeout = table.get("driver_timeout_seconds", |value| integer(value, 3..=600));
    HealthSettings {
        max_celsius: table.get("max_celsius", |value| integer(value, 40..=120)),
        driver_timeout_seconds: timeout.unwrap_or(HealthSettings::default().driver_timeout_seconds),
    }
}
