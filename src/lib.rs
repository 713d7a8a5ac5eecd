//! Raw bindings to the installed Slurm.
//!
//! Nothing links against libslurm: the symbols resolve in the Slurm process that loads a plugin.

use std::ffi::{c_char, c_int, c_void};

#[allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/slurm.rs"));
}
pub use generated::*;

// Slurm exports these to its plugins, but declares them in headers that it does not install.
unsafe extern "C" {
    pub static mut slurm_conf: slurm_conf_t;

    pub fn slurm_xcalloc(
        count: usize,
        size: usize,
        zeroed: bool,
        may_fail: bool,
        file: *const c_char,
        line: c_int,
        function: *const c_char,
    ) -> *mut c_void;
    pub fn slurm_xfree(slot: *mut *mut c_void);
    pub fn slurm_xstrdup(text: *const c_char) -> *mut c_char;
}
