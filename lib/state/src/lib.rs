//! Every path and format version that sguard stores, and the one way to read and write those files.

#![forbid(unsafe_code)]

pub mod daemon;
pub mod files;
pub mod format;
pub mod gpu_release;
pub mod gpu_use;
pub mod grant;
pub mod home;
pub mod job_record;
pub mod paths;
pub mod running;
pub mod scratch;
pub mod status;
