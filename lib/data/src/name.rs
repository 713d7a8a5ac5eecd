//! A path that a user chose: any bytes, stored without loss and shown without control characters.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::{fmt, io};

use serde::{Deserialize, Serialize};
use sguard_types::text::printable;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct Name(pub PathBuf);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Stored {
    Text(String),
    Bytes {
        #[serde(with = "hex")]
        hex: Vec<u8>,
    },
}

impl From<Stored> for Name {
    fn from(stored: Stored) -> Self {
        match stored {
            Stored::Text(text) => Self(text.into()),
            Stored::Bytes { hex } => Self(OsString::from_vec(hex).into()),
        }
    }
}

impl From<Name> for Stored {
    fn from(name: Name) -> Self {
        let text = name.0.into_os_string().into_string();
        text.map_or_else(|raw| Self::Bytes { hex: raw.into_vec() }, Self::Text)
    }
}

impl Name {
    pub fn of(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// Unlike `Path::join`, it adds no slash for an empty `rest`.
    pub fn join(&self, rest: impl AsRef<Path>) -> Self {
        Self(self.0.components().chain(rest.as_ref().components()).collect())
    }

    /// Its folder, and its name in that.
    pub fn split(&self) -> (Self, &OsStr) {
        (Self::of(self.0.parent().unwrap_or(&self.0)), self.0.file_name().unwrap_or_default())
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.as_os_str().as_bytes()
    }

    /// Whether it is, or lies in, something of sguard's own.
    pub fn is_own(&self) -> bool {
        self.0.iter().any(|part| part.as_bytes().starts_with(crate::OWN_PREFIX.as_bytes()))
    }

    pub fn failed<E: Into<io::Error>>(&self, what: &str) -> impl Fn(E) -> io::Error {
        move |error| {
            let error = error.into();
            io::Error::new(error.kind(), format!("cannot {what} {self}: {error}"))
        }
    }
}

impl std::ops::Deref for Name {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&printable(&self.0.to_string_lossy(), 4096))
    }
}
