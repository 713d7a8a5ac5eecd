//! What follows a fault: the drain, a quarantine, the audit record and the site's hook.

#![forbid(unsafe_code)]

pub mod drain;
pub mod failure_log;
pub mod hook;
pub mod notice;
pub mod quarantine;
