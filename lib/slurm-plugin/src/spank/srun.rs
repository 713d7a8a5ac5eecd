//! What a SPANK hook in srun can see and change.

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::mem;
use std::ptr::NonNull;

use super::{check, set_in_client};
use crate::libslurm::{self, c_string};
use crate::sys;

/// The srun that runs the hook. The value exists only during that hook, so its handle is valid.
pub struct Srun(pub(super) sys::spank_t);

impl Srun {
    /// One of srun's own options, whether the command line or a variable gave it.
    pub fn option(&self, name: &CStr) -> Result<Option<String>, String> {
        // SPANK has no call for this. srun exports its options, and the function that reads one.
        let [Some(options), Some(get)] = [c"opt", c"slurm_option_get"].map(libslurm::symbol) else {
            return Err("sguard: this srun does not tell its options".into());
        };
        type Get = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_char;
        // SAFETY: the symbol is not NULL, and has had this signature in every release since 19.05.
        let get = unsafe { mem::transmute::<NonNull<c_void>, Get>(get) };
        // SAFETY: `options` is srun's own struct, which srun has filled in, and `name` ends in NUL.
        let value = unsafe { get(options.as_ptr(), name.as_ptr()) };
        // SAFETY: it returned NULL or a string from Slurm's allocator, which is now ours.
        let value = unsafe { libslurm::take(value) };
        Ok(value.map(|text| String::from_utf8_lossy(&text).into_owned()))
    }

    /// Sets a variable for the step's nodes. Its name must begin with `SLURM`.
    pub fn tell_nodes(&mut self, name: &str, value: &OsStr) {
        set_in_client(name, value);
    }

    /// Sets a variable for slurmctld's plugins, in case this srun submits a new job.
    pub fn tell_controller(&mut self, name: &str, value: &str) -> Result<(), String> {
        let (name, value) = (c_string(name.as_bytes()), c_string(value.as_bytes()));
        // SAFETY: the handle is valid, and both strings end in NUL and are copied.
        let status =
            unsafe { sys::spank_job_control_setenv(self.0, name.as_ptr(), value.as_ptr(), 1) };
        check(status, "describe this srun")
    }
}
