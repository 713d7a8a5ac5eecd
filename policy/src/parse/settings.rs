//! The tables that tune sguard's own programs.

use super::section::Section;
use super::value::{directory, flag, full_path, integer, list, named, names, size};
use crate::{
    ConfineSettings, ControllerSettings, GpuSettings, NetworkSettings, ScratchMethod,
    ScratchSettings,
};

pub fn controller(table: &mut Section) -> ControllerSettings {
    let max_age = table.get("snapshot_max_age_seconds", |value| integer(value, 3..=604_800));
    let default = ControllerSettings::default();
    ControllerSettings {
        snapshot_max_age_seconds: max_age.unwrap_or(default.snapshot_max_age_seconds),
    }
}

pub fn scratch(table: &mut Section) -> ScratchSettings {
    let method = |typed: String| named(&typed, &ScratchMethod::ALL, ScratchMethod::name);
    let default = ScratchSettings::default();
    ScratchSettings {
        path: table.get("path", directory).unwrap_or(default.path),
        methods: table.get("methods", |value| list(value, method)).unwrap_or(default.methods),
        max_size: table.get("max_size", size),
    }
}

pub fn confine(table: &mut Section) -> ConfineSettings {
    ConfineSettings {
        keep: table.get("keep", |value| list(value, full_path)).unwrap_or_default(),
        allow_swap: table.get("allow_swap", flag).unwrap_or(false),
    }
}

pub fn network(table: &mut Section) -> NetworkSettings {
    NetworkSettings {
        node_suffixes: table.get("node_suffixes", names).unwrap_or_default(),
        login_hosts: (table.get("login_hosts", |value| list(value, TryFrom::try_from)))
            .unwrap_or_default(),
    }
}

pub fn gpu(table: &mut Section) -> GpuSettings {
    let timeout = table.get("wipe_timeout_seconds", |value| integer(value, 1..=3600));
    let floor = table.get("min_coverage_percent", |value| integer(value, 1..=99));
    let default = GpuSettings::default();
    GpuSettings {
        wipe_timeout_seconds: timeout.unwrap_or(default.wipe_timeout_seconds),
        min_coverage_percent: floor.unwrap_or(default.min_coverage_percent),
    }
}
