//! A program that the policy names.

use serde::{Deserialize, Serialize};

/// A program of the site's by its full path, and its arguments. No shell reads them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SiteCommand(pub Vec<String>);
