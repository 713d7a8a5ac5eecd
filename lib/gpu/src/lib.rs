//! Reads NVIDIA GPUs through NVML, and wipes them through CUDA. Both libraries are loaded at run
//! time, so sguard also works on a node without them.
//!
//! Any call into the driver can block forever. [`worker`] makes the calls in a child process, with
//! a deadline.

#![deny(unsafe_code)]

#[allow(unsafe_code)]
pub mod cuda;
pub mod description;
mod detect;
pub mod kernels;
pub mod nvml;
#[allow(unsafe_code)]
mod raw;
mod readings;
pub mod session;
mod task;
mod wipe;
pub mod worker;

pub use detect::has_nvidia;
pub use sguard_types::Wiped;
pub use wipe::wipe;

/// Why a GPU could not be read or wiped.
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
    /// The text of an error that a worker process reported.
    #[error("{0}")]
    Worker(String),
    #[error("the process that uses the driver: it ended with {0}")]
    WorkerEnded(std::process::ExitStatus),
    #[error("the process that uses the driver: {0}")]
    WorkerIo(std::io::Error),
    #[error("the kernel gave no random bytes")]
    NoRandomness,
}
