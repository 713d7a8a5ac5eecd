//! What every part of sguard needs of Linux. It knows nothing of Slurm or the policy.

#![forbid(unsafe_code)]

pub mod child;
