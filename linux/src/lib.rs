//! What every part of sguard needs of Linux. It knows nothing of Slurm or the policy.

#![deny(unsafe_code)]

pub mod child;
#[allow(unsafe_code)]
pub mod keyrings;
#[allow(unsafe_code)]
pub mod lease;
pub mod trusted;
