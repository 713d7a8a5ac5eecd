//! Reads Slurm's configuration files, and says where Slurm is installed. It runs no command.

#![forbid(unsafe_code)]

mod conf;
mod plugstack;
pub mod tres;

use std::io;
use std::path::{Path, PathBuf};

pub use conf::{Pairs, SlurmConf, ends_with_sguard, keeps_labels_apart, private_data_hides_jobs};
pub use plugstack::{plugstack_file, required_spank_plugin};

/// Why one of Slurm's configuration files cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}", file.display())]
    Read { file: PathBuf, cause: io::Error },
    #[error("{} is a named pipe; put a regular file in its place", file.display())]
    Pipe { file: PathBuf },
    #[error("{} includes itself, or its includes go too deep", file.display())]
    IncludeLoop { file: PathBuf },
    #[error("{} has no line `required PATH/spank_sguard.so`", file.display())]
    SpankNotRequired { file: PathBuf },
    #[error("{} loads spank_sguard.so twice, which fails jobs; keep one line", file.display())]
    SpankTwice { file: PathBuf },
}

/// The prefix of the Slurm installation that sguard is built for.
pub const PREFIX: &str = match option_env!("SLURM_PREFIX") {
    Some(prefix) => prefix,
    None => "/usr",
};

/// The full path of one of Slurm's programs. `name` is relative to [`PREFIX`]: `bin/scontrol`.
pub fn program(name: &str) -> PathBuf {
    Path::new(PREFIX).join(name)
}
