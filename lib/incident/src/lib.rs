//! What follows a node's fault: the drain, a quarantine, and the site's hook.

#![forbid(unsafe_code)]

pub mod drain;
pub mod notice;
pub mod quarantine;
