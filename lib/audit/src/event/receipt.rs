//! The receipt: what was destroyed on a node after a job.

use serde::{Deserialize, Serialize};
use sguard_state::gpu_use::Uses;
use sguard_sys::fscrypt::KeyId;
use sguard_types::{ScratchMethod, Wiped};
use strum::IntoStaticStr;

use super::present;

/// A job that had nothing to clean up has only `gpu_use`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<By>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_use: Option<Uses>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub processes_killed: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub scratch: Option<Option<ScratchWipe>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus: Option<Vec<GpuWipe>>,
    /// The GPU driver's settings that can turn its own scrub off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver_registry: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fips_mode: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub milliseconds: Option<u64>,
    /// The user id of the admin who gave the wipe up, for `reason`, after `failure`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub abandoned_by: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub failure: Option<Option<String>>,
}

impl Receipt {
    /// For a clean-up that has done nothing yet.
    pub fn new(by: By) -> Self {
        Self { by: Some(by), scratch: Some(None), gpus: Some(Vec::new()), ..Self::default() }
    }

    pub fn abandoned(admin: u32, reason: String, failure: Option<String>) -> Self {
        let (abandoned_by, reason, failure) = (Some(admin), Some(reason), Some(failure));
        Self { by: Some(By::Admin), abandoned_by, reason, failure, ..Self::default() }
    }

    pub fn scratch(&self) -> Option<&ScratchWipe> {
        self.scratch.as_ref()?.as_ref()
    }

    /// False if a part has neither an error nor a result that this release knows.
    pub(super) fn has_each_result(&self) -> bool {
        self.scratch().is_none_or(|it| it.destroyed.is_some() || it.error.is_some())
            && self.gpus().iter().all(|it| it.wiped.is_some() || it.error.is_some())
    }

    pub fn gpus(&self) -> &[GpuWipe] {
        self.gpus.as_deref().unwrap_or_default()
    }
}

/// Who cleaned up after the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum By {
    Epilog,
    Prolog,
    Daemon,
    Admin,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScratchWipe {
    /// `None` for plain scratch.
    pub back_end: Option<ScratchMethod>,
    /// `None` after an `error`.
    #[serde(flatten)]
    pub destroyed: Option<Destroyed>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl ScratchWipe {
    pub fn new(back_end: Option<ScratchMethod>, result: Result<Destroyed, String>) -> Self {
        Self { back_end, error: result.clone().err(), destroyed: result.ok() }
    }
}

/// How a job's scratch was destroyed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[serde(tag = "method", rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Destroyed {
    /// The kernel confirmed that the key is gone.
    FscryptKeyRemoval { key: Option<KeyId>, already_absent: bool },
    /// The kernel confirmed that the mapping, which alone held the key, is gone.
    DmCryptKeyRemoval { already_absent: bool },
    /// The kernel confirmed that the file system held nothing more.
    MemoryFreed { already_absent: bool },
    /// A journal or a flash disk can keep copies.
    OverwriteBestEffort(Overwritten),
    /// The files were deleted. Their content may well be on the disk still.
    Unlink,
}

impl Destroyed {
    /// The certificate's method (as NIST SP 800-88 names it), technique and verification.
    /// A certificate is verified by comparing these words, so released ones must never change.
    pub fn certificate_terms(&self) -> [&'static str; 3] {
        match self {
            Self::FscryptKeyRemoval { .. } => [
                "Purge",
                "Cryptographic erase (fscrypt)",
                "The kernel confirmed that the key is gone",
            ],
            Self::DmCryptKeyRemoval { .. } => [
                "Purge",
                "Cryptographic erase (dm-crypt)",
                "The kernel confirmed that the mapping is gone",
            ],
            Self::OverwriteBestEffort(_) => [
                "Clear",
                "Overwrite, as a best effort: a journal or a flash disk can keep copies",
                "None",
            ],
            Self::MemoryFreed { .. } => [
                "None",
                "Held only in memory that cannot swap, which was freed and not overwritten",
                "The kernel confirmed that it held nothing more",
            ],
            Self::Unlink => ["None", "Files deleted; their content may remain", "None"],
        }
    }

    /// The id of the key that was destroyed, if the kernel gave one.
    pub fn key(&self) -> Option<KeyId> {
        if let Self::FscryptKeyRemoval { key, .. } = self { *key } else { None }
    }
}

impl std::fmt::Display for Destroyed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::FscryptKeyRemoval { already_absent, .. }
            | Self::DmCryptKeyRemoval { already_absent } => match already_absent {
                true => "scratch key already gone",
                false => "scratch key destroyed",
            },
            Self::MemoryFreed { already_absent: true } => "scratch in memory already gone",
            Self::MemoryFreed { .. } => "scratch in memory freed",
            Self::OverwriteBestEffort(_) => "scratch overwritten, as a best effort",
            Self::Unlink => "scratch deleted, not wiped",
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overwritten {
    pub files_overwritten: u64,
    pub bytes_overwritten: u64,
    /// Left whole, as they have a name outside the scratch too.
    pub files_linked_outside: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuWipe {
    pub uuid: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// `None` after an `error`.
    #[serde(flatten)]
    pub wiped: Option<Wiped>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl GpuWipe {
    pub fn new(uuid: &str, result: Result<Wiped, String>) -> Self {
        let method = result.is_ok().then(|| "cuda-overwrite".into());
        Self { uuid: uuid.into(), method, wiped: result.clone().ok(), error: result.err() }
    }
}
