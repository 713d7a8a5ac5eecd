use std::io;
use std::path::PathBuf;

/// Why one of Slurm's configuration files cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}", file.display())]
    Read { file: PathBuf, cause: io::Error },
    #[error("{} includes itself, or its includes go too deep", file.display())]
    IncludeLoop { file: PathBuf },
    #[error("{} has no line `required PATH/spank_sguard.so`", file.display())]
    SpankNotRequired { file: PathBuf },
    #[error("{} loads spank_sguard.so twice, which fails jobs; keep one line", file.display())]
    SpankTwice { file: PathBuf },
}
