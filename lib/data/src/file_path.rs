//! A path that a user chose: any bytes, stored without loss and shown without control characters.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::{fmt, io};

use serde::{Deserialize, Serialize};
use sguard_sys::fs::context;
use sguard_types::text::printable;

/// The names of sguard's own files in a store begin with this.
pub(crate) const RESERVED_PREFIX: &str = ".sguard-";

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "Encoded", into = "Encoded")]
pub struct FilePath(pub PathBuf);

/// JSON holds only UTF-8, so any other path is written in hex.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Encoded {
    Text(String),
    Bytes {
        #[serde(with = "hex")]
        hex: Vec<u8>,
    },
}

impl From<Encoded> for FilePath {
    fn from(encoded: Encoded) -> Self {
        match encoded {
            Encoded::Text(text) => Self(text.into()),
            Encoded::Bytes { hex } => Self(OsString::from_vec(hex).into()),
        }
    }
}

impl From<FilePath> for Encoded {
    fn from(path: FilePath) -> Self {
        let text = path.0.into_os_string().into_string();
        text.map_or_else(|raw| Self::Bytes { hex: raw.into_vec() }, Self::Text)
    }
}

impl FilePath {
    pub fn of(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// Unlike `Path::join`, it adds no slash for an empty `rest`.
    pub fn join(&self, rest: impl AsRef<Path>) -> Self {
        Self(self.0.components().chain(rest.as_ref().components()).collect())
    }

    /// The parent folder and the last component.
    pub fn split(&self) -> (Self, &OsStr) {
        (Self::of(self.0.parent().unwrap_or(&self.0)), self.0.file_name().unwrap_or_default())
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.as_os_str().as_bytes()
    }

    /// Whether the path is, or lies within, one of sguard's own files or folders.
    pub fn is_reserved(&self) -> bool {
        self.0.iter().any(|part| part.as_bytes().starts_with(RESERVED_PREFIX.as_bytes()))
    }

    /// For `map_err`: puts "cannot WHAT PATH" before the error.
    pub fn failed<E: Into<io::Error>>(&self, what: &str) -> impl Fn(E) -> io::Error {
        move |error| context(format_args!("cannot {what} {self}"))(error)
    }
}

impl std::ops::Deref for FilePath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl fmt::Display for FilePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&printable(&self.0.to_string_lossy(), 4096))
    }
}
