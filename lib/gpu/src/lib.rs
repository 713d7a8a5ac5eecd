//! NVIDIA GPUs. Both driver libraries are loaded at run time, so a node without them works.
//!
//! Any call into the driver can block for good. [`worker`] isolates them and sets a deadline.

#![deny(unsafe_code)]

#[allow(unsafe_code)]
pub mod cuda;
pub mod description;
pub mod kernels;
pub mod nvml;
#[allow(unsafe_code)]
mod raw;
mod readings;
pub mod session;
mod wipe;
pub mod worker;

pub use sguard_types::Wiped;
pub use wipe::wipe;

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
    #[error("a test pattern did not read back, so a read of zeros would prove nothing")]
    PatternLost,
    #[error("{bytes} bytes are not zero after the overwrite")]
    NotZero { bytes: u64 },
    #[error("only {reached} of its {total} bytes could be reached, less than {least_percent}%")]
    Coverage { reached: u64, total: u64, least_percent: u32 },
    #[error("the shared memory of multiprocessor {multiprocessor} did not read back as zero")]
    SharedNotZero { multiprocessor: u32 },
    #[error("the shared memory of only {reached} of its {total} multiprocessors could be reached")]
    SharedCoverage { reached: usize, total: u32 },
    #[error("the driver did not answer within {seconds} s")]
    Hang { seconds: u64 },
    /// What a worker process reported, or what became of it.
    #[error("{0}")]
    Worker(String),
    #[error("the kernel gave no random bytes")]
    NoRandomness,
}
