//! What the thread calls for each new snapshot.

use std::path::Path;

use sguard_policy::Policy;

/// There are never any.
pub enum Facts {}

impl Facts {
    pub fn read(_: &Path, _: Option<&Self>) -> Result<Self, String> {
        panic!("a bug in read");
    }

    pub fn policy(&self) -> &Policy {
        match *self {}
    }

    pub fn is_fresh(&self) -> bool {
        match *self {}
    }

    pub fn forget_overtaken_answers(&self) {
        match *self {}
    }
}
