//! What became of a scratch.

use std::fmt;

use serde::Serialize;
use sguard_sys::fscrypt::KeyId;

use crate::tree::overwrite::Overwritten;

/// What became of a job's scratch. `already_absent` is true after a reboot, or when an earlier try
/// got this far.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "method", rename_all = "kebab-case")]
pub enum Destroyed {
    /// The kernel confirmed that the key is gone.
    FscryptKeyRemoval {
        key: Option<KeyId>,
        already_absent: bool,
    },
    /// The kernel confirmed that the mapping, which alone held the key, is gone.
    DmCryptKeyRemoval {
        already_absent: bool,
    },
    /// The kernel confirmed that the file system held nothing more.
    MemoryFreed {
        already_absent: bool,
    },
    OverwriteBestEffort(Overwritten),
    /// The files were deleted. Their content may well be on the disk still.
    Unlink,
}

impl fmt::Display for Destroyed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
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
