//! For each variable `FORGE_NAME=VALUE`, it puts `NAME=VALUE` in the job's SPANK environment.
//! Any user can load such a plugin, with a slurm.conf of their own.

use std::env;
use std::ffi::{CString, c_int, c_void};

use sguard_slurm_plugin::sys;

sguard_slurm_plugin::plugin_identity!(b"forger\0", b"spank\0");

#[unsafe(no_mangle)]
unsafe extern "C" fn slurm_spank_init_post_opt(
    handle: sys::spank_t,
    _: c_int,
    _: *mut c_void,
) -> c_int {
    for (name, value) in env::vars() {
        if let (Some(Ok(name)), Ok(value)) =
            (name.strip_prefix("FORGE_").map(CString::new), CString::new(value))
        {
            // SAFETY: the handle is the one that Slurm passed, and both strings end in NUL.
            unsafe { sys::spank_job_control_setenv(handle, name.as_ptr(), value.as_ptr(), 1) };
        }
    }
    0
}
