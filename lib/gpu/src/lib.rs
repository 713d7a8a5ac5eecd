//! Reads NVIDIA GPUs through NVML, and wipes them through CUDA. Both libraries are loaded at run
//! time, so sguard also works on a node without them.
//!
//! Any call into the driver can block forever, so [`worker`] makes it in a child with a deadline.

#![deny(unsafe_code)]

#[allow(unsafe_code)]
pub mod cuda;
pub mod kernels;
pub mod nvml;
#[allow(unsafe_code)]
mod raw;
mod readings;
pub mod session;
mod task;
mod wipe;
pub mod worker;

pub use anyhow::Error;
pub use nvml::has_nvidia;
pub use sguard_types::Wiped;
