//! Compares a policy with the cluster that it is for.

#![forbid(unsafe_code)]

pub mod fit;
pub mod obstacles;
