//! Who may do what: groups, roles, grants and overrides.

#![forbid(unsafe_code)]

pub mod caller;
pub mod console;
pub mod grants;
pub mod groups;
pub mod people;
pub mod queued_job;
pub mod roles;
