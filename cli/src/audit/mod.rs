//! `sguard audit`.

pub mod command;
pub mod gather;
pub mod keys;
mod progress;
pub mod show;
pub mod verify;

use sguard_policy::AuditSettings;
use sguard_policy_file::Loaded;

/// The defaults serve where there is no policy, as on an auditor's own machine.
fn settings() -> AuditSettings {
    Loaded::live(None).map(|it| it.policy.audit).unwrap_or_default()
}
