//! The keys and tables about trusted nodes and approved images.

use sguard_types::text::quoted;
use sguard_types::{ImageRules, ImageSettings, Requirement, Requirements, is_repository};
use strum::VariantArray;
use toml::de::DeValue;

use super::classes::{lower_case, some_names};
use super::section::Section;
use super::value::{command, full_path, integer, list, named};
use crate::{AttestationSettings, PostureSettings};

/// The rules travel in each job's stamp.
const MOST_SOURCES: usize = 32;
/// Each can cost a step one run of cosign.
const MOST_KEYS: usize = 8;

/// What some requirements rest on.
pub struct Grounds {
    pub posture: PostureSettings,
    pub attestation: Option<AttestationSettings>,
}

impl Grounds {
    pub fn read(root: &mut Section) -> Self {
        let posture = root.table("posture", posture).unwrap_or_default();
        Self { posture, attestation: root.table("attestation", attestation).flatten() }
    }

    pub fn requirements(&self, value: &DeValue) -> Result<Requirements, String> {
        let read = |typed: String| {
            let found = named(&typed.replace('_', "-"), Requirement::VARIANTS, Requirement::name)?;
            let missing = match found {
                Requirement::ApprovedDriver if self.posture.drivers.is_empty() => {
                    "`drivers` under [posture]"
                }
                Requirement::ApprovedVbios if self.posture.vbios.is_empty() => {
                    "`vbios` under [posture]"
                }
                Requirement::Attested if self.attestation.is_none() => {
                    "`command` under [attestation]"
                }
                _ => return Ok(found),
            };
            Err(format!("no node could meet \"{}\"; add {missing}", found.name()))
        };
        list(value, read).map(Requirements::from_iter)
    }
}

fn posture(table: &mut Section) -> PostureSettings {
    let mut versions = |key| {
        let read = |value: &DeValue| some_names(value, "name a version, or leave the key out");
        table.get(key, read).map(lower_case).unwrap_or_default()
    };
    PostureSettings { drivers: versions("drivers"), vbios: versions("vbios") }
}

fn attestation(table: &mut Section) -> Option<AttestationSettings> {
    let mut seconds = |key, most| table.get(key, |value| integer(value, 1..=most));
    let every_seconds = seconds("every_seconds", 86_400).unwrap_or(600);
    let timeout_seconds = seconds("timeout_seconds", 600).unwrap_or(60);
    let valid = seconds("valid_seconds", 604_800);
    let valid_seconds = valid.unwrap_or((3 * every_seconds).max(1800));
    if valid_seconds <= every_seconds {
        let message =
            format!("a result would end before its renewal; use more than {every_seconds}");
        table.reject("valid_seconds", &message);
    }
    let command = table.require("command", command)?;
    Some(AttestationSettings { command, every_seconds, valid_seconds, timeout_seconds })
}

pub fn image_settings(table: &mut Section) -> ImageSettings {
    let default = ImageSettings::default();
    let timeout = table.get("timeout_seconds", |value| integer(value, 1..=300));
    let remember = table.get("remember_seconds", |value| integer(value, 0..=86_400));
    ImageSettings {
        verify: table.get("verify", command).unwrap_or(default.verify),
        verify_blob: table.get("verify_blob", command).unwrap_or(default.verify_blob),
        timeout_seconds: timeout.unwrap_or(default.timeout_seconds),
        remember_seconds: remember.unwrap_or(default.remember_seconds),
    }
}

pub fn image_rules(table: &mut Section) -> ImageRules {
    if !table.has("registries") && !table.has("folders") {
        table.expect("registries");
    }
    let path = |typed: String| match typed.len() {
        ..=255 => full_path(typed),
        _ => Err(format!("{} is longer than 255 bytes", quoted(&typed))),
    };
    let registries = table.get("registries", |value| few(list(value, registry)?, MOST_SOURCES));
    let folders = table.get("folders", |value| few(list(value, path)?, MOST_SOURCES));
    let keys = table.get("keys", |value| few(list(value, path)?, MOST_KEYS));
    ImageRules {
        registries: registries.unwrap_or_default(),
        folders: folders.unwrap_or_default(),
        keys: keys.unwrap_or_default(),
    }
}

fn few<T>(items: Vec<T>, most: usize) -> Result<Vec<T>, String> {
    match items.len() {
        0 => Err("the list is empty; name one, or leave the key out".into()),
        count if count > most => Err(format!("it may list {most}, and lists {count}")),
        _ => Ok(items),
    }
}

fn registry(typed: String) -> Result<String, String> {
    let name = typed.trim_end_matches(['/', '#']).replacen('#', "/", 1).to_ascii_lowercase();
    match is_repository(&name) {
        true => Ok(name),
        false => Err(format!(
            "{} is not like \"images.example.org\" or \"images.example.org:5000/team\"",
            quoted(&typed)
        )),
    }
}
