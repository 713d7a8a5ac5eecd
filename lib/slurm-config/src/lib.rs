//! Slurm as it is installed on this host: its configuration files, its release and its programs.

#![forbid(unsafe_code)]

pub mod command;
mod conf;
mod error;
mod plugstack;
mod release;
pub mod tres;

pub use command::program;
pub use conf::{Partition, SlurmConf, ends_with_sguard};
pub use error::Error;
pub use plugstack::{plugstack_file, required_spank_plugin};
pub use release::Release;

/// Where the Slurm that sguard is built for is installed.
pub const PREFIX: &str = match option_env!("SLURM_PREFIX") {
    Some(prefix) => prefix,
    None => "/usr",
};
