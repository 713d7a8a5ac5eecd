//! `[posture]`, `[attestation]` and `[images]`.

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use sguard_types::{ImageSettings, SiteCommand};
use toml::de::DeValue;

use crate::syntax::Section;
use crate::syntax::value::{command, lower, some_names};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct PostureSettings {
    /// The approved versions, in lower case, as in `vbios`.
    pub drivers: Vec<String>,
    pub vbios: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct AttestationSettings {
    pub command: SiteCommand,
    pub every_seconds: u32,
    pub valid_seconds: u32,
    pub timeout_seconds: u32,
}

impl AttestationSettings {
    /// Slurm recomputes a node's boot time at each registration, and only to the second.
    pub const BOOT_SLACK: SignedDuration = SignedDuration::from_secs(2);

    /// Whether an attestation that began `at` and passed still counts. A reboot ends it.
    pub fn trusts(&self, at: Timestamp, booted_at: Option<Timestamp>, now: Timestamp) -> bool {
        (0..self.valid_seconds.into()).contains(&now.duration_since(at).as_secs())
            && booted_at.is_some_and(|boot| at.duration_since(boot) > Self::BOOT_SLACK)
    }
}

pub fn posture(table: &mut Section) -> PostureSettings {
    let mut versions = |key| {
        let read = |value: &DeValue| some_names(value, "name a version, or leave the key out");
        table.get(key, read).map(lower).unwrap_or_default()
    };
    PostureSettings { drivers: versions("drivers"), vbios: versions("vbios") }
}

pub fn attestation(table: &mut Section) -> Option<AttestationSettings> {
    let mut seconds = |key, most| table.number(key, 1..=most);
    let every_seconds = seconds("every_seconds", 86_400).unwrap_or(600);
    let timeout_seconds = seconds("timeout_seconds", 600).unwrap_or(60);
    let valid_seconds = seconds("valid_seconds", 604_800).unwrap_or((3 * every_seconds).max(1800));
    if valid_seconds <= every_seconds {
        let message =
            format!("a result would end before its renewal; use more than {every_seconds}");
        table.reject("valid_seconds", &message);
    }
    let command = table.require("command", command)?;
    Some(AttestationSettings { command, every_seconds, valid_seconds, timeout_seconds })
}

pub fn images(table: &mut Section) -> ImageSettings {
    let cosign = |verb: &str| SiteCommand(vec!["/usr/bin/cosign".into(), verb.into()]);
    ImageSettings {
        timeout_seconds: table.number("timeout_seconds", 1..=300).unwrap_or(120),
        remember_seconds: table.number("remember_seconds", 0..=86_400).unwrap_or(3600),
        verify: table.get("verify", command).unwrap_or(cosign("verify")),
        verify_blob: table.get("verify_blob", command).unwrap_or(cosign("verify-blob")),
    }
}
