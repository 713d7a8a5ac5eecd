//! What a SPANK hook in srun can see and change.

use std::ffi::{CStr, OsStr, c_char, c_void};

use super::spank::{check, set_in_client};
use super::{c_string, memory, sys};

/// It exists only during the hook that follows srun's options, so its handle is always current.
pub struct Srun(pub(super) sys::spank_t);

impl Srun {
    /// One of srun's own options, whether the command line or a variable gave it.
    pub fn option(&self, name: &CStr) -> Result<Option<String>, String> {
        // SPANK has no call for this. srun exports its options, and the function that reads one.
        let [options, get] = [c"opt", c"slurm_option_get"].map(|symbol| {
            // SAFETY: the name ends in NUL.
            unsafe { libc::dlsym(libc::RTLD_DEFAULT, symbol.as_ptr()) }
        });
        if options.is_null() || get.is_null() {
            return Err("sguard: this srun does not tell its options".into());
        }
        type Get = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_char;
        // SAFETY: the function has had this signature in every release since 19.05.
        let get = unsafe { std::mem::transmute::<*mut c_void, Get>(get) };
        // SAFETY: srun has finished with its options, and the name ends in NUL.
        let value = unsafe { get(options, name.as_ptr()) };
        // SAFETY: it returned NULL or a string from Slurm's allocator, which is now ours.
        let value = unsafe { memory::take(value) };
        Ok(value.map(|text| String::from_utf8_lossy(&text).into_owned()))
    }

    /// A variable for the step's nodes. Its name must begin with `SLURM`.
    pub fn tell_nodes(&mut self, name: &str, value: &OsStr) {
        set_in_client(name, value);
    }

    /// A variable for slurmctld's plugins, should this srun ask for a new job.
    pub fn tell_controller(&mut self, name: &str, value: &str) -> Result<(), String> {
        let (name, value) = (c_string(name.as_bytes()), c_string(value.as_bytes()));
        // SAFETY: the handle is current, and both strings end in NUL and are copied.
        let status =
            unsafe { sys::spank_job_control_setenv(self.0, name.as_ptr(), value.as_ptr(), 1) };
        check(status, "describe this srun")
    }
}
