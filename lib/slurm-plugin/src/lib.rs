//! The edge between Slurm's C and sguard's plugins. It works only inside a Slurm process.

mod guard;
mod job_desc;
pub mod job_submit;
mod memory;
pub mod namespace;
mod queued_job;
pub mod spank;
mod srun;
mod task;

use std::ffi::CString;

pub use job_desc::JobDesc;
pub use queued_job::{Identity, QueuedJob};
#[doc(hidden)]
pub use sguard_slurm_sys as sys;

/// Writes each line to the log of the Slurm process, or to a client's stderr.
pub fn log_error(message: &str) {
    for line in message.lines() {
        let line = c_string(line.as_bytes());
        // SAFETY: the format takes exactly one string, and `line` ends in NUL.
        unsafe { sys::slurm_error(c"%s".as_ptr(), line.as_ptr()) };
    }
}

/// `text` up to its first NUL.
fn c_string(text: &[u8]) -> CString {
    CString::new(text.split(|&byte| byte == 0).next().unwrap_or_default()).unwrap_or_default()
}

/// Defines the symbols by which Slurm recognises a plugin.
#[doc(hidden)]
#[macro_export]
macro_rules! plugin_identity {
    ($name:literal, $kind:literal) => {
        #[unsafe(export_name = "plugin_name")]
        static PLUGIN_NAME: [u8; $name.len()] = *$name;
        #[unsafe(export_name = "plugin_type")]
        static PLUGIN_TYPE: [u8; $kind.len()] = *$kind;
        #[unsafe(export_name = "plugin_version")]
        static PLUGIN_VERSION: u32 = $crate::sys::SLURM_VERSION_NUMBER;
    };
}
