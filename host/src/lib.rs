//! What sguard does on a Linux host.

#![deny(unsafe_code)]

pub mod audit_pump;
pub mod daemon;
pub mod drain;
pub mod files;
pub mod handover;
pub mod job_record;
pub mod policy_file;
pub mod running;
pub mod scratch;
pub mod users;

/// This host's name up to the first dot, as it stands in audit records.
pub fn name() -> std::io::Result<String> {
    let full = nix::unistd::gethostname()?;
    Ok(full.to_string_lossy().split('.').next().unwrap_or_default().to_owned())
}
