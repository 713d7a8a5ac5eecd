//! Stands in for the plugin's facts, and panics when the real thread reads a snapshot.

use std::path::Path;

use sguard_policy::Policy;

/// It has no values, because reading always panics.
pub enum Facts {}

impl Facts {
    pub fn read(_: &Path, _: Option<&Self>) -> Result<Self, Box<dyn std::error::Error>> {
        panic!("a bug in read");
    }

    pub fn policy(&self) -> &Policy {
        match *self {}
    }

    pub fn is_fresh(&self) -> bool {
        match *self {}
    }

    pub fn forget_outdated_answers(&self) {
        match *self {}
    }
}
