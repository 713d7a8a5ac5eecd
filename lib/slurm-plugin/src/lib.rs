//! The boundary between Slurm's C and sguard's plugins. It works only inside a Slurm process.
//!
//! A plugin's hooks are safe functions, and a macro from here exports them under Slurm's symbols.

#![deny(unsafe_code)]

mod guard;
mod job_desc;
#[allow(unsafe_code)]
pub mod job_submit;
#[allow(unsafe_code)]
mod libslurm;
pub mod namespace;
#[allow(unsafe_code)]
mod queued_job;
#[allow(unsafe_code)]
pub mod spank;

pub use job_desc::JobDesc;
pub use libslurm::log_error;
pub use queued_job::{Identity, QueuedJob};
#[doc(hidden)]
pub use sguard_slurm_sys as sys;

#[doc(hidden)]
#[macro_export]
macro_rules! plugin_identity {
    ($name:literal, $kind:expr) => {
        #[unsafe(export_name = "plugin_name")]
        static PLUGIN_NAME: [u8; $name.len()] = *$name;
        #[unsafe(export_name = "plugin_type")]
        static PLUGIN_TYPE: [u8; $kind.len()] = *$kind;
        #[unsafe(export_name = "plugin_version")]
        static PLUGIN_VERSION: u32 = $crate::sys::SLURM_VERSION_NUMBER;
    };
}
