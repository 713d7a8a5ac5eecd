//! Who may do what: groups, roles, grants and overrides.

#![forbid(unsafe_code)]

pub mod grants;
pub mod groups;
