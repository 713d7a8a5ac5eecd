//! Asks the policy about users and jobs outside a submission. Gathers what the decision needs from
//! Slurm and the user directory, and changes nothing.

#![forbid(unsafe_code)]

pub mod classes;
pub mod job;
pub mod replay;
