//! A program that the policy names.

use serde::{Deserialize, Serialize};

/// The full path of a site's program, then its arguments. No shell reads them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SiteCommand(pub Vec<String>);
