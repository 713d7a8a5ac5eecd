//! The tables that tune sguard's own programs.

use sguard_types::text::quoted;
use sguard_types::{Destination, ScratchMethod};
use strum::VariantArray;

use super::section::Section;
use super::value::{
    choice, directory, flag, full_path, integer, list, named, names, percent, remark, size,
};
use crate::{
    AuditSettings, CanarySettings, ConfineSettings, ControllerSettings, GpuSettings,
    NetworkSettings, ReportSettings, ScratchSettings, WhenFull,
};

pub fn controller(table: &mut Section) -> ControllerSettings {
    let max_age = table.get("snapshot_max_age_seconds", |value| integer(value, 3..=604_800));
    let default = ControllerSettings::default();
    ControllerSettings {
        snapshot_max_age_seconds: max_age.unwrap_or(default.snapshot_max_age_seconds),
    }
}

pub fn scratch(table: &mut Section) -> ScratchSettings {
    let method = |typed: String| named(&typed, ScratchMethod::VARIANTS, ScratchMethod::name);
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
    // Version 1 of the policy has this key. An srun may now join a job from any host.
    table.get("login_hosts", |value| list(value, Destination::try_from));
    NetworkSettings {
        node_suffixes: table.get("node_suffixes", names).unwrap_or_default(),
        hostnames: table.get("hostnames", |value| list(value, hostname)).unwrap_or_default(),
    }
}

fn hostname(typed: String) -> Result<String, String> {
    match typed.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte)) {
        true => Ok(typed),
        false => Err(format!("{} is not a host's name; leave out any port or URL", quoted(&typed))),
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

pub fn audit(table: &mut Section) -> AuditSettings {
    let when_full =
        table.get("when_full", |value| choice(value, WhenFull::VARIANTS, WhenFull::name));
    let silent = table.get("silent_seconds", |value| integer(value, 3..=604_800));
    AuditSettings {
        when_full: when_full.unwrap_or(AuditSettings::DEFAULT.when_full),
        retention_days: table.get("retention_days", |value| integer(value, 30..=36_500)),
        silent_seconds: silent.unwrap_or(AuditSettings::DEFAULT.silent_seconds),
    }
}

pub fn report(table: &mut Section) -> ReportSettings {
    let repair = table.get("repair_hours", |value| integer(value, 1..=8760));
    let (availability, default) =
        (table.get("availability_percent", percent), ReportSettings::default());
    ReportSettings {
        repair_hours: repair.unwrap_or(default.repair_hours),
        availability_percent: availability.unwrap_or(default.availability_percent),
    }
}

pub fn canary(table: &mut Section) -> CanarySettings {
    CanarySettings { user: table.get("user", remark).flatten() }
}
