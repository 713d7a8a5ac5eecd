//! What is known of a job's owner.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default)]
pub enum Owner<'a> {
    /// The user directory gave no answer, so a class with `groups` or `users` refuses the job.
    #[default]
    Unknown,
    Known {
        name: Option<&'a str>,
        groups: &'a BTreeSet<String>,
    },
    /// This host cannot look the owner up, and the controller has checked the membership.
    CheckedByController,
}

/// The result of looking a user up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserFacts {
    /// `None` for an id that the directory does not know.
    pub name: Option<String>,
    /// The user's groups, as far as the policy names them.
    pub groups: BTreeSet<String>,
    pub checked_at: Timestamp,
}

impl<'a> From<&'a UserFacts> for Owner<'a> {
    fn from(user: &'a UserFacts) -> Self {
        Self::Known { name: user.name.as_deref(), groups: &user.groups }
    }
}
