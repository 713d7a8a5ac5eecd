use std::io;

use sguard_types::text::quoted;

/// Why a user cannot be looked up, or the caller may not go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this needs root")]
    NeedsRoot,
    #[error("this needs a person's name on record; log in as yourself, and use sudo")]
    NeedsName,
    #[error("there is no user {}", quoted(.0))]
    NoSuchUser(String),
    #[error("cannot look up {0}: {1}")]
    Lookup(&'static str, io::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}
