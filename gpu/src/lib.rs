//! NVIDIA GPUs. Both driver libraries are loaded at run time, so a node without them works.
//!
//! Any call into the driver can block for good. Callers isolate them and set a deadline.

#![deny(unsafe_code)]

#[allow(unsafe_code)]
pub mod cuda;
pub mod nvml;
mod wipe;

pub use wipe::{Wiped, wipe};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot load the CUDA driver: {0}")]
    Library(String),
    #[error("{call} failed with CUDA error {code}")]
    Cuda { call: &'static str, code: i32 },
    #[error("NVML: {0}")]
    Nvml(#[from] nvml_wrapper::error::NvmlError),
    #[error("CUDA offers {offered} in its place")]
    WrongDevice { offered: String },
    #[error("process {pid} still uses it")]
    InUse { pid: u32 },
    #[error("it is split into MIG instances, which this release cannot wipe")]
    Mig,
    #[error("a test pattern did not read back, so a read of zeros would prove nothing")]
    PatternLost,
    #[error("{bytes} bytes are not zero after the overwrite")]
    NotZero { bytes: u64 },
    #[error("only {reached} of its {total} bytes could be reached")]
    Coverage { reached: u64, total: u64 },
    #[error("the kernel gave no random bytes")]
    NoRandomness,
}
