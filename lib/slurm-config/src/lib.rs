//! Reads Slurm's configuration files, and says where Slurm is installed. It runs no command.

#![forbid(unsafe_code)]

mod conf;
mod error;
mod plugstack;
pub mod tres;

use std::path::{Path, PathBuf};

pub use conf::{Partition, SlurmConf, ends_with_sguard, private_data_hides_jobs};
pub use error::Error;
pub use plugstack::{plugstack_file, required_spank_plugin};

/// The prefix of the Slurm installation that sguard is built for.
pub const PREFIX: &str = match option_env!("SLURM_PREFIX") {
    Some(prefix) => prefix,
    None => "/usr",
};

/// The full path of one of Slurm's programs. `name` is relative to [`PREFIX`]: `bin/scontrol`.
pub fn program(name: &str) -> PathBuf {
    Path::new(PREFIX).join(name)
}
