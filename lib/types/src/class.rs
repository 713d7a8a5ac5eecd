//! The name of a data class, and whether its rules are enforced.

use std::borrow::Borrow;
use std::fmt;

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use crate::text::quoted;

/// Lower-case, and safe in a path, a comment or an environment variable.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ClassName(String);

impl ClassName {
    pub fn new(typed: &str) -> Result<Self, String> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if (1..=64).contains(&typed.len()) && typed.bytes().all(allowed) {
            return Ok(Self(typed.to_ascii_lowercase()));
        }
        let remedy = "use up to 64 letters, digits, \"-\" and \"_\"";
        Err(format!("{} cannot name a class; {remedy}", quoted(typed)))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for ClassName {
    type Error = String;

    fn try_from(typed: String) -> Result<Self, String> {
        Self::new(&typed)
    }
}

impl AsRef<str> for ClassName {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for ClassName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ClassName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Mode {
    #[default]
    Enforce,
    /// Decide and record, but leave every job as it is.
    Observe,
}
