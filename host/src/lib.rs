//! What sguard does on a Linux host.

#![deny(unsafe_code)]

pub mod account;
pub mod attested;
pub mod audit;
pub mod bell;
mod bpf;
pub mod caches;
pub mod daemon;
pub mod disks;
pub mod drain;
pub mod file_watch;
pub mod files;
pub mod firewall;
pub mod gpu_use;
pub mod grants;
pub mod handover;
pub mod image_check;
pub mod job_record;
pub mod metrics;
pub mod mounts;
pub mod notice;
pub mod policy_file;
pub mod process;
pub mod quarantine;
pub mod remains;
pub mod running;
pub mod scratch;
pub mod site_command;
pub mod sockets;
pub mod sshd;
pub mod status;
pub mod stores;
pub mod strays;
pub mod swap;
pub mod terminal;
pub mod tool;
pub mod users;
pub mod view;

/// This host's name up to the first dot, as it stands in audit records.
pub fn name() -> std::io::Result<String> {
    let full = nix::unistd::gethostname()?;
    Ok(full.to_string_lossy().split('.').next().unwrap_or_default().to_owned())
}
